package twinspark.trace;

import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.catalyst.analysis.UnsupportedOperationChecker;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Window;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.RelationProvider;
import org.apache.spark.sql.streaming.OutputMode;
import scala.collection.immutable.Map;
import twinspark.files.Answer;

/**
 * Spark's check of what a stream can do, on a plan without its window functions.
 *
 * <p>De-duplication uses one to order the copies within a micro-batch. A user's own are refused before this.
 */
public final class StreamCheck implements RelationProvider {
    @Override
    public BaseRelation createRelation(SQLContext context, Map<String, String> options) {
        LogicalPlan plan = context.sparkSession().table(options.apply("view")).queryExecution().analyzed();
        UnsupportedOperationChecker.checkForStreaming(withoutWindows(plan), OutputMode.Update());
        return new Answer(context, "streamable");
    }

    private static LogicalPlan withoutWindows(LogicalPlan plan) {
        return plan instanceof Window window
                ? withoutWindows(window.child())
                : plan.mapChildren(StreamCheck::withoutWindows);
    }
}
