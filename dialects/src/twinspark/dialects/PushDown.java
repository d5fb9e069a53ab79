package twinspark.dialects;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.aggregate.Count;
import org.apache.spark.sql.connector.expressions.aggregate.CountStar;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.IntegralType;

/**
 * Writes the expressions on which every server agrees with Spark: null checks, comparisons of a column with exact
 * numbers, and counts. An empty result leaves the expression to Spark.
 */
class PushDown {
    private static final Map<String, String> MIRRORED =
            Map.of("=", "=", "<>", "<>", "<=>", "<=>", "<", ">", "<=", ">=", ">", "<", ">=", "<=");

    static String quote(String name) {
        return "`" + name.replace("`", "``") + "`";
    }

    Optional<String> compile(Expression expression) {
        if (expression instanceof Predicate predicate) {
            return condition(predicate.name(), predicate.children());
        }
        if (expression instanceof Count count && !count.isDistinct()) {
            return column(count.column()).map(column -> "COUNT(" + column + ")");
        }
        return expression instanceof CountStar ? Optional.of("COUNT(*)") : Optional.empty();
    }

    Optional<String> condition(String name, Expression[] operands) {
        return switch (name) {
            case "AND", "OR" -> nested(operands[0])
                    .flatMap(left -> nested(operands[1]).map(right -> left + " " + name + " " + right));
            case "NOT" -> nested(operands[0]).map(condition -> "NOT " + condition);
            case "IS_NULL", "IS_NOT_NULL" -> column(operands[0]).map(column -> column + " " + name.replace('_', ' '));
            case "IN" -> comparison(operands[0], name, Arrays.copyOfRange(operands, 1, operands.length));
            case "=", "<>", "<=>", "<", "<=", ">", ">=" -> operands[0] instanceof Literal<?>
                    ? comparison(operands[1], MIRRORED.get(name), operands[0])
                    : comparison(operands[0], name, operands[1]);
            default -> Optional.empty();
        };
    }

    private Optional<String> nested(Expression operand) {
        return operand instanceof Predicate ? compile(operand).map(sql -> "(" + sql + ")") : Optional.empty();
    }

    /** Spark does not say what type a column has, so the values stand in for it. */
    private Optional<String> comparison(Expression subject, String operator, Expression... operands) {
        List<String> values = new ArrayList<>();
        for (Expression operand : operands) {
            if (operand instanceof Literal<?> literal && literal.value() != null) {
                literal(literal.value(), literal.dataType()).ifPresent(values::add);
            }
        }
        if (values.isEmpty() || values.size() < operands.length) {
            return Optional.empty();
        }
        DataType type = ((Literal<?>) operands[0]).dataType();
        return column(subject)
                .map(column -> operator.equals("<=>")
                        ? column + " IS NOT NULL AND " + compare(column, type, "=", values)
                        : compare(column, type, operator, values));
    }

    String compare(String column, DataType type, String operator, List<String> values) {
        return column + " " + operator + " (" + String.join(", ", values) + ")";
    }

    Optional<String> literal(Object value, DataType type) {
        if (type instanceof DecimalType && value instanceof Decimal decimal) {
            return Optional.of(decimal.toJavaBigDecimal().toPlainString());
        }
        return type instanceof IntegralType ? Optional.of(value.toString()) : Optional.empty();
    }

    static Optional<String> column(Expression expression) {
        return expression instanceof NamedReference reference && reference.fieldNames().length == 1
                ? Optional.of(quote(reference.fieldNames()[0]))
                : Optional.empty();
    }
}
