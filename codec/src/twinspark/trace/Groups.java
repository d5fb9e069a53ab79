package twinspark.trace;

import static twinspark.spark.Versions.expressions;
import static twinspark.spark.Versions.listOf;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;

/** Follows what a plan groups by to the columns that show it unchanged. Only those tell its groups apart. */
final class Groups {
    private final List<Set<ExprId>> columnsOfEach = new ArrayList<>();

    /** Takes the operators from the first applied to the last. */
    void follow(LogicalPlan node) {
        if (node instanceof Aggregate aggregate) {
            columnsOfEach.clear();
            List<NamedExpression> results = listOf(aggregate, "aggregateExpressions");
            for (Expression group : groupsOf(aggregate)) {
                columnsOfEach.add(new HashSet<>(results.stream()
                        .filter(result -> shown((Expression) result).semanticEquals(group))
                        .map(NamedExpression::exprId)
                        .toList()));
            }
            return;
        }
        for (Expression expression : expressions(node)) {
            if (expression instanceof Alias alias && shown(alias) instanceof Attribute from) {
                columnsOfEach.stream().filter(ids -> ids.contains(from.exprId())).forEach(ids -> ids.add(alias.exprId()));
            }
        }
    }

    List<List<String>> shownBy(List<Attribute> result) {
        return columnsOfEach.stream()
                .map(ids -> result.stream()
                        .filter(column -> ids.contains(column.exprId()))
                        .map(Attribute::name)
                        .toList())
                .toList();
    }

    static List<Expression> groupsOf(Aggregate aggregate) {
        List<Expression> groups = listOf(aggregate, "groupingExpressions");
        return groups.stream().map(Groups::unnamed).filter(group -> !group.foldable()).toList();
    }

    /** The start or the end of Spark's window() stands for the window. */
    static Expression shown(Expression expression) {
        Expression value = unnamed(expression);
        return value instanceof GetStructField field && isWindow(field.child().dataType()) ? field.child() : value;
    }

    static boolean isWindow(DataType type) {
        return type instanceof StructType struct && List.of(struct.fieldNames()).equals(List.of("start", "end"));
    }

    private static Expression unnamed(Expression expression) {
        return expression instanceof Alias alias ? unnamed(alias.child()) : expression;
    }
}
