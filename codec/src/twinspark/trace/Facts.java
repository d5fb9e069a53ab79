package twinspark.trace;

import static twinspark.spark.Versions.children;
import static twinspark.spark.Versions.expressions;
import static twinspark.spark.Versions.output;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Union;

/** The operators between a step's input and its result, and which input columns each result depends on. */
final class Facts {
    /** Stands for a dependence on other rows, as a total has. */
    private static final String OTHER_ROWS = "*";

    /** From the first applied to the last. A table that the step joins has operators of its own, which are not here. */
    final List<Operator> operators = new ArrayList<>();

    final int reads;
    final int rowReads;
    /** Whether all of the input's rows pass one place before any are combined, where they can be counted. */
    boolean isCountable = true;

    private boolean roundsTwice;
    private boolean addsRows;
    private boolean readsAStream;
    private final Groups groups = new Groups();
    private final LogicalPlan plan;
    private final Map<ExprId, Set<String>> inputsOf = new HashMap<>();
    private final Map<ExprId, String> inputNames = new HashMap<>();
    private final Set<String> selectsBy = new TreeSet<>();

    private Facts(LogicalPlan plan) {
        this.plan = plan;
        reads = Operator.reads(plan);
        rowReads = Operator.rowReads(plan);
    }

    static Facts of(LogicalPlan plan) {
        Facts facts = new Facts(plan);
        facts.visit(plan);
        return facts;
    }

    private void visit(LogicalPlan node) {
        if (Operator.isInput(node)) {
            for (Attribute column : output(node)) {
                inputsOf.put(column.exprId(), Set.of(column.name()));
                inputNames.put(column.exprId(), column.name());
            }
        } else if (Operator.reads(node) > 0) {
            children(node).forEach(this::visit);
            note(node, Operator.of(node));
        }
    }

    private void note(LogicalPlan node, Operator operator) {
        if (operator.combines() && operators.stream().noneMatch(Operator::combines)) {
            isCountable = children(node).stream().anyMatch(child -> Operator.rowReads(child) == Operator.rowReads(plan));
        }
        operators.add(operator);
        groups.follow(node);
        for (LogicalPlan other : children(node)) {
            if (Operator.reads(other) == 0) {
                addsRows |= node instanceof Union;
                readsAStream |= other.isStreaming();
            }
        }
        Set<String> used = new TreeSet<>();
        for (Expression expression : expressions(node)) {
            Set<String> inputs = inputs(expression, node instanceof Aggregate);
            used.addAll(inputs);
            roundsTwice |= RoundingOnce.isNeeded(expression);
            if (expression instanceof Alias alias) {
                inputsOf.put(alias.exprId(), inputs);
            }
        }
        boolean isOpaque = operator == Operator.UNKNOWN || expressions(node).isEmpty();
        if (operator != Operator.KEEPS && isOpaque) {
            used.addAll(inputNames.values());
        }
        if (operator.combines() && !(node instanceof Aggregate)) {
            used.add(OTHER_ROWS);
        }
        if (operator != Operator.KEEPS && !(node instanceof Aggregate)) {
            selectsBy.addAll(used);
        }
        for (Attribute column : output(node)) {
            inputsOf.putIfAbsent(column.exprId(), used);
        }
    }

    private Set<String> inputs(Expression expression, boolean isInAggregate) {
        Set<String> inputs = new TreeSet<>();
        if (expression instanceof Attribute column) {
            inputs.addAll(inputsOf.getOrDefault(column.exprId(), Set.of()));
        } else if (isInAggregate && expression instanceof AggregateExpression) {
            inputs.add(OTHER_ROWS);
        }
        children(expression).forEach(child -> inputs.addAll(inputs(child, isInAggregate)));
        return inputs;
    }

    /** The operators that see single rows: those before the first that combines them. */
    List<Operator> rowOperators() {
        return operators.stream().takeWhile(operator -> !operator.combines()).toList();
    }

    String json() {
        Map<String, Set<String>> inputs = new HashMap<>();
        List<String> unchanged = new ArrayList<>();
        for (Attribute column : output(plan)) {
            inputs.put(column.name(), inputsOf.getOrDefault(column.exprId(), Set.of()));
            if (column.name().equals(inputNames.get(column.exprId()))) {
                unchanged.add(column.name());
            }
        }
        Map<String, Object> facts = Map.of(
                "operators", operators,
                "reads", reads,
                "is_countable", isCountable,
                "inputs", inputs,
                "unchanged", unchanged,
                "selects_by", selectsBy,
                "rounds_twice", roundsTwice,
                "adds_rows", addsRows,
                "reads_a_stream", readsAStream,
                "groups", groups.shownBy(output(plan)));
        return new ObjectMapper().valueToTree(facts).toString();
    }
}
