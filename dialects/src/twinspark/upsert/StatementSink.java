package twinspark.upsert;

import java.sql.Connection;
import java.sql.Driver;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Types;
import java.util.Iterator;
import java.util.Map;
import java.util.Properties;
import org.apache.spark.api.java.function.ForeachPartitionFunction;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.CreatableRelationProvider;
import org.apache.spark.sql.types.StructType;
import twinspark.spark.Versions;

/**
 * Runs one prepared statement for each row, on the executors, since Spark's own JDBC writer can only insert.
 * Every column is text, which the server parses as the type of its parameter.
 *
 * <p>With the option `typed`, it is sent as text, for the statement to convert. `session` is a statement to run first.
 * `atomic` commits a partition at once, and not batch by batch.
 */
public final class StatementSink implements CreatableRelationProvider {
    @Override
    public BaseRelation createRelation(
            SQLContext context,
            SaveMode mode,
            scala.collection.immutable.Map<String, String> given,
            Dataset<Row> rows) {
        // Spark lowers the case of option names, and a driver's properties are case-sensitive.
        Map<String, String> options =
                Versions.map(given instanceof CaseInsensitiveMap<String> lowered ? lowered.originalMap() : given);
        rows.foreachPartition((ForeachPartitionFunction<Row>) partition -> write(partition, options));
        return new BaseRelation() {
            @Override
            public SQLContext sqlContext() {
                return context;
            }

            @Override
            public StructType schema() {
                return rows.schema();
            }
        };
    }

    private static void write(Iterator<Row> rows, Map<String, String> options)
            throws ReflectiveOperationException, SQLException {
        if (!rows.hasNext()) {
            return;
        }
        int batchSize = Integer.parseInt(options.get("batchsize"));
        boolean isTyped = options.containsKey("typed");
        boolean isAtomic = options.containsKey("atomic");
        try (Connection database = connect(options);
                PreparedStatement statement = database.prepareStatement(options.get("statement"))) {
            if (options.containsKey("session")) {
                try (Statement session = database.createStatement()) {
                    session.execute(options.get("session"));
                }
            }
            database.setAutoCommit(false);
            for (int pending = 1; rows.hasNext(); pending++) {
                Row row = rows.next();
                for (int i = 0; i < row.size(); i++) {
                    statement.setObject(i + 1, row.getString(i), isTyped ? Types.VARCHAR : Types.OTHER);
                }
                statement.addBatch();
                if (pending == batchSize || !rows.hasNext()) {
                    statement.executeBatch();
                    if (!isAtomic || !rows.hasNext()) {
                        database.commit();
                    }
                    pending = 0;
                }
            }
        } catch (SQLException refused) {
            // The outer exception of a batch quotes the whole statement, and the next one has the cause.
            throw refused.getNextException() == null ? refused : refused.getNextException();
        }
    }

    private static Connection connect(Map<String, String> options) throws ReflectiveOperationException, SQLException {
        Properties properties = new Properties();
        properties.putAll(options); // a driver ignores what it does not know
        // DriverManager would not see a driver that came through spark.jars.
        Class<?> driver = Class.forName(
                options.get("driver"), true, Thread.currentThread().getContextClassLoader());
        return ((Driver) driver.getConstructor().newInstance()).connect(options.get("url"), properties);
    }
}
