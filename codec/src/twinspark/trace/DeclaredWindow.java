package twinspark.trace;

import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.lit;
import static org.apache.spark.sql.functions.raise_error;
import static org.apache.spark.sql.functions.to_utc_timestamp;
import static org.apache.spark.sql.functions.when;
import static twinspark.spark.Versions.frameOf;
import static twinspark.spark.Versions.listOf;
import static twinspark.spark.Versions.make;
import static twinspark.spark.Versions.output;
import static twinspark.spark.Versions.seq;

import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import twinspark.codec.Failure;

/** Holds a user's grouping to the window that it declares: each row must go to a group of its own window. */
final class DeclaredWindow {
    private static final String WINDOW = "__window";

    private DeclaredWindow() {}

    /** The aggregate's input, which fails on a row that breaks the declaration. */
    static LogicalPlan checked(SparkSession spark, Aggregate aggregate, LogicalPlan rows, String zone) {
        List<NamedExpression> computed = new ArrayList<>(output(rows));
        List<NamedExpression> named = new ArrayList<>(output(rows));
        List<Expression> groups = Groups.groupsOf(aggregate);
        Column fits = null;
        List<NamedExpression> results = listOf(aggregate, "aggregateExpressions");
        for (NamedExpression result : results) {
            String name = "__group" + named.size();
            Expression value = (Expression) result;
            Column start = asMoment(col(name), value.dataType(), zone);
            if (start != null && groups.stream().anyMatch(Groups.shown(value)::semanticEquals)) {
                NamedExpression copy = result instanceof Alias ? result.newInstance() : result;
                if (result instanceof Alias) {
                    computed.add(copy);
                }
                named.add(copy.toAttribute().withName(name));
                Column isInside = start.geq(col(WINDOW + ".start")).and(start.lt(col(WINDOW + ".end")));
                fits = fits == null ? isInside : fits.or(isInside);
            }
        }
        if (fits == null || output(rows).stream().noneMatch(column -> column.name().equals(WINDOW))) {
            throw new Failure(
                    "PipelineError",
                    "a step's declared window cannot be checked. Its windows must not overlap, and it must group by a"
                            + " date, a timestamp or Spark's window().\nPut a DISTINCT or a UNION into an earlier step.");
        }
        String advice = "twinspark.DataError: a step puts a row into a group of another window than it declares."
                + "\nGive it the window= and zone= that it really groups by. A declared week begins on Monday.";
        LogicalPlan withGroups = make(Project.class, seq(named), make(Project.class, seq(computed), rows));
        Column checked = when(fits, true).otherwise(raise_error(lit(advice)).cast("boolean"));
        return frameOf(spark, withGroups).where(checked).queryExecution().analyzed();
    }

    /** As in user_code.py. Null for a group that is no time. */
    private static Column asMoment(Column group, DataType type, String zone) {
        if (Groups.isWindow(type)) {
            return group.getField("start");
        }
        if (type.equals(DataTypes.DateType) || type.equals(DataTypes.TimestampNTZType)) {
            return to_utc_timestamp(group.cast("timestamp"), zone);
        }
        return type.equals(DataTypes.TimestampType) ? group : null;
    }
}
