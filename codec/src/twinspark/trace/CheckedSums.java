package twinspark.trace;

import static org.apache.spark.sql.functions.lit;
import static org.apache.spark.sql.functions.raise_error;
import static twinspark.spark.Versions.children;
import static twinspark.spark.Versions.expressions;
import static twinspark.spark.Versions.frameOf;
import static twinspark.spark.Versions.make;
import static twinspark.spark.Versions.seq;

import java.util.List;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.CaseWhen;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.Coalesce;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.If;
import org.apache.spark.sql.catalyst.expressions.NullIf;
import org.apache.spark.sql.catalyst.expressions.aggregate.Sum;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.types.DataTypes;
import twinspark.codec.Failure;

/** Spark's sum passes over a missing amount, and adds text up as doubles. In a user's step, both fail instead. */
final class CheckedSums {
    private final SparkSession spark;
    private final LogicalPlan rows;

    private CheckedSums(SparkSession spark, LogicalPlan rows) {
        this.spark = spark;
        this.rows = rows;
    }

    static LogicalPlan apply(SparkSession spark, LogicalPlan plan) {
        if (Operator.isInput(plan) || Operator.reads(plan) == 0) {
            return plan;
        }
        LogicalPlan below = plan.mapChildren(child -> apply(spark, child));
        return below instanceof Aggregate aggregate && !hasTotals(aggregate.child())
                ? below.mapExpressions(new CheckedSums(spark, aggregate.child())::checked)
                : below;
    }

    /** A total of totals may well meet a null, where a condition chose no row. */
    private static boolean hasTotals(LogicalPlan plan) {
        return !Operator.isInput(plan)
                && Operator.reads(plan) > 0
                && (plan instanceof Aggregate || children(plan).stream().anyMatch(CheckedSums::hasTotals));
    }

    private Expression checked(Expression expression) {
        if (!(expression instanceof Sum)) {
            return expression.mapChildren(this::checked);
        }
        return expression.mapChildren(value -> {
            refuseText(value);
            return value.nullable() && !isConditional(value)
                    ? make(Coalesce.class, seq(List.of(value, failure(value))))
                    : value;
        });
    }

    private static void refuseText(Expression value) {
        boolean isText = value instanceof Cast cast
                && cast.child().dataType().equals(DataTypes.StringType)
                && cast.dataType().equals(DataTypes.DoubleType);
        if (isText && value.getTagValue(Cast.USER_SPECIFIED_CAST()).isEmpty()) {
            throw new Failure(
                    "PipelineError",
                    "it sums the text " + firstColumn(value) + " as doubles, which are not exact.\nCast it to a decimal.");
        }
    }

    /** Its author makes a null on purpose, to leave a row out. */
    private static boolean isConditional(Expression value) {
        return value instanceof CaseWhen
                || value instanceof If
                || value instanceof NullIf
                || children(value).stream().anyMatch(CheckedSums::isConditional);
    }

    private Expression failure(Expression value) {
        String message = "twinspark.DataError: a step sums " + firstColumn(value) + ", and a row has no value to add."
                + " Nothing was written.\nTo reject such records, put steps.required before it, or use steps.lookup for"
                + " a join. To add 0, use coalesce.";
        Column failure = raise_error(lit(message)).cast(value.dataType());
        return children(expressions(frameOf(spark, rows).select(failure).queryExecution().analyzed()).get(0)).get(0);
    }

    private static String firstColumn(Expression value) {
        return value instanceof Attribute column
                ? column.name()
                : children(value).stream().map(CheckedSums::firstColumn).filter(name -> !name.isEmpty()).findFirst().orElse("");
    }
}
