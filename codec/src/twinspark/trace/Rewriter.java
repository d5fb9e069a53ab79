package twinspark.trace;

import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.count;
import static org.apache.spark.sql.functions.lit;
import static twinspark.spark.Versions.children;
import static twinspark.spark.Versions.frameOf;
import static twinspark.spark.Versions.listOf;
import static twinspark.spark.Versions.make;
import static twinspark.spark.Versions.output;
import static twinspark.spark.Versions.seq;
import static twinspark.spark.Versions.withChildren;

import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Deduplicate;
import org.apache.spark.sql.catalyst.plans.logical.Distinct;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.SubqueryAlias;
import org.apache.spark.sql.catalyst.plans.logical.Union;

/**
 * Threads hidden columns through a plan whose author never saw them, and counts the rows that come out of it.
 *
 * <p>The names are those of hidden_columns.py and counters.py.
 */
final class Rewriter {
    private static final String ROW_ID = "__row_id";
    private static final String RECORD_ID = "__record_id";

    /** A plan, and the hidden columns that have come this far. */
    private record Threaded(LogicalPlan plan, List<Attribute> hidden) {}

    private final SparkSession spark;
    private final Facts facts;
    private final List<String> carried;
    private String counter; // empty if none is wanted, or once it is placed
    private String windowZone; // of a declared window. Empty if there is none, or once it is checked

    Rewriter(SparkSession spark, Facts facts, List<String> carried, String counter, String windowZone) {
        this.spark = spark;
        this.facts = facts;
        this.carried = carried;
        this.counter = counter;
        this.windowZone = windowZone;
    }

    LogicalPlan rewrite(LogicalPlan plan) {
        return counted(facts.reads == 0 ? new Threaded(plan, List.of()) : thread(plan));
    }

    private Threaded thread(LogicalPlan node) {
        if (Operator.isInput(node)) {
            return input((Project) ((SubqueryAlias) node).child());
        }
        Operator operator = Operator.of(node);
        List<LogicalPlan> children = new ArrayList<>(children(node));
        int ours = 0;
        while (ours < children.size() && Operator.reads(children.get(ours)) == 0) {
            ours++;
        }
        if (ours == children.size()) {
            return new Threaded(node, List.of());
        }
        Threaded child = thread(children.get(ours));
        // One more column would change what these do, so they get exactly the columns that they had.
        if (operator.combines() || operator == Operator.UNKNOWN || node instanceof Distinct || node instanceof Union) {
            LogicalPlan below = operator.combines() && facts.isCountable ? counted(child) : child.plan();
            if (node instanceof Aggregate aggregate && !windowZone.isEmpty()) {
                below = DeclaredWindow.checked(spark, aggregate, below, windowZone);
                windowZone = "";
            }
            children.set(ours, project(output(children.get(ours)), List.of(), below));
            return new Threaded(withChildren(node, children), List.of());
        }
        children.set(ours, child.plan());
        if (node instanceof Deduplicate all && listOf(all, "keys").size() == output(all.child()).size()) {
            // A stream would look for "all columns" again as it starts, and find the hidden ones too.
            return new Threaded(make(Deduplicate.class, seq(listOf(all, "keys")), child.plan()), child.hidden());
        }
        LogicalPlan threaded = node instanceof Project project
                ? project(listOf(project, "projectList"), child.hidden(), child.plan())
                : withChildren(node, children);
        return new Threaded(threaded, columns(threaded, names(child.hidden())));
    }

    /** Python has selected the visible columns, so the hidden ones are just below. */
    private Threaded input(Project visible) {
        LogicalPlan whole = visible.child();
        List<String> names = new ArrayList<>(carried);
        List<Operator> operators = facts.rowOperators();
        boolean multiplies = operators.contains(Operator.JOINS) || operators.contains(Operator.EXPANDS);
        if (multiplies && !counter.isEmpty() && facts.rowReads == 1) {
            Dataset<Row> numbered = frameOf(spark, whole).withColumn(ROW_ID, RowIds.next());
            names.addAll(List.of(ROW_ID, RECORD_ID));
            boolean hasRecordIds = !columns(whole, List.of(RECORD_ID)).isEmpty();
            whole = (hasRecordIds ? numbered : numbered.withColumn(RECORD_ID, col(ROW_ID))).queryExecution().analyzed();
        }
        List<Attribute> hidden = columns(whole, names);
        return new Threaded(project(listOf(visible, "projectList"), hidden, whole), hidden);
    }

    private LogicalPlan counted(Threaded rows) {
        if (counter.isEmpty()) {
            return rows.plan();
        }
        List<String> present = names(rows.hidden());
        List<Column> measures = new ArrayList<>();
        if (present.contains(RECORD_ID)) {
            measures.add(RowIds.countDistinct(spark, col(RECORD_ID)).alias("records"));
        }
        if (present.contains(ROW_ID)) {
            measures.add(RowIds.countDistinct(spark, col(ROW_ID)).alias("input_rows"));
        }
        Dataset<Row> observed = frameOf(spark, rows.plan())
                .observe(counter, count(lit(1)).alias("rows"), measures.toArray(Column[]::new));
        counter = "";
        return observed.queryExecution().analyzed();
    }

    private static Project project(List<? extends NamedExpression> own, List<Attribute> hidden, LogicalPlan child) {
        List<NamedExpression> all = new ArrayList<>(own);
        all.addAll(hidden);
        return make(Project.class, seq(all), child);
    }

    private static List<Attribute> columns(LogicalPlan plan, List<String> names) {
        return output(plan).stream()
                .filter(column -> names.contains(column.name()))
                .toList();
    }

    private static List<String> names(List<Attribute> columns) {
        return columns.stream().map(Attribute::name).toList();
    }
}
