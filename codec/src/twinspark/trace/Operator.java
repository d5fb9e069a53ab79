package twinspark.trace;

import static twinspark.spark.Versions.children;
import static twinspark.spark.Versions.subqueries;

import java.util.List;
import org.apache.spark.sql.catalyst.plans.LeftAnti$;
import org.apache.spark.sql.catalyst.plans.LeftSemi$;
import org.apache.spark.sql.catalyst.plans.logical.*;

/** What one of Spark's operators does to the rows that come from a step's input. */
enum Operator {
    KEEPS,
    FILTERS,
    DEDUPLICATES,
    /** Makes several rows of one, as its author meant: explode, unpivot, union. */
    EXPANDS,
    JOINS,
    SORTS_OR_LIMITS,
    WINDOW_FUNCTION,
    AGGREGATES,
    FUNCTION_OF_GROUP,
    UNKNOWN;

    /** The alias with which Python marks the input. */
    private static final String INPUT = "twinspark_input";

    static boolean isInput(LogicalPlan node) {
        return node instanceof SubqueryAlias alias && alias.alias().equals(INPUT);
    }

    /** How often the plan reads the input, in subqueries too. */
    static int reads(LogicalPlan node) {
        return isInput(node) ? 1 : reads(children(node)) + reads(subqueries(node));
    }

    private static int reads(List<LogicalPlan> plans) {
        return plans.stream().mapToInt(Operator::reads).sum();
    }

    /** The same, without subqueries. */
    static int rowReads(LogicalPlan node) {
        return isInput(node) ? 1 : children(node).stream().mapToInt(Operator::rowReads).sum();
    }

    boolean combines() {
        return this == AGGREGATES || this == FUNCTION_OF_GROUP;
    }

    static Operator of(LogicalPlan node) {
        if (node instanceof Aggregate || reads(subqueries(node)) > 0) {
            return AGGREGATES;
        }
        if (node instanceof Join join) {
            boolean onlyFilters = join.joinType() == LeftSemi$.MODULE$ || join.joinType() == LeftAnti$.MODULE$;
            return onlyFilters && reads(join.right()) == 0 ? FILTERS : JOINS;
        }
        if (is(node, Project.class, SubqueryAlias.class, View.class, ResolvedHint.class, RepartitionOperation.class)
                || is(node, RebalancePartitions.class, EventTimeWatermark.class, CollectMetrics.class)) {
            return KEEPS;
        }
        if (is(node, Filter.class, Sample.class)) {
            return FILTERS;
        }
        if (is(node, Deduplicate.class, Distinct.class)) {
            return DEDUPLICATES;
        }
        if (is(node, Generate.class, Expand.class, Union.class)) {
            return EXPANDS;
        }
        if (is(node, LateralJoin.class, DeduplicateWithinWatermark.class)) {
            return node instanceof LateralJoin ? JOINS : FILTERS;
        }
        if (is(node, Sort.class, GlobalLimit.class, LocalLimit.class, Offset.class, Tail.class)) {
            return SORTS_OR_LIMITS;
        }
        if (is(node, FlatMapGroupsInPandas.class, FlatMapGroupsInArrow.class)
                || is(node, FlatMapCoGroupsInPandas.class, FlatMapCoGroupsInArrow.class)) {
            return FUNCTION_OF_GROUP;
        }
        return node instanceof Window ? WINDOW_FUNCTION : UNKNOWN;
    }

    private static boolean is(LogicalPlan node, Class<?>... types) {
        return List.of(types).stream().anyMatch(type -> type.isInstance(node));
    }
}
