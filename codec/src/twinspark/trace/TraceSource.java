package twinspark.trace;

import java.util.List;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.optimizer.InlineCTE;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.RelationProvider;
import scala.collection.immutable.Map;
import twinspark.codec.Schemas;
import twinspark.files.Answer;
import twinspark.spark.Versions;

/**
 * Tells Python what a step's plan does to its input, and rewrites the plan so that rows can be followed through it.
 *
 * <p>It reads no row: plans come and go as temporary views.
 */
public final class TraceSource implements RelationProvider {
    @Override
    public BaseRelation createRelation(SQLContext context, Map<String, String> options) {
        SparkSession spark = context.sparkSession();
        LogicalPlan plan = spark.table(options.apply("view")).queryExecution().analyzed();
        plan = Versions.make(InlineCTE.class).apply(plan);
        Facts facts = Facts.of(plan);
        if (options.contains("rewritten")) {
            List<String> carried = Schemas.strings(options.apply("carry"));
            Rewriter rewriter = new Rewriter(spark, facts, carried, options.apply("counter"), options.apply("zone"));
            plan = RoundingOnce.apply(plan);
            plan = Boolean.parseBoolean(options.apply("sums")) ? CheckedSums.apply(spark, plan) : plan;
            Versions.frameOf(spark, rewriter.rewrite(plan))
                    .createOrReplaceTempView(options.apply("rewritten"));
        }
        return new Answer(context, facts.json());
    }
}
