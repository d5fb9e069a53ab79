package twinspark.dialects;

import java.lang.reflect.Field;
import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLDataException;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.LocalDateTime;
import java.util.Map;
import org.apache.hive.jdbc.HiveBaseResultSet;

/** Fills the gaps in Hive's driver. */
final class HiveConnection {
    private static final Map<String, String> SESSION_BY_PRODUCT = Map.of(
            // Timestamps travel as text, with no zone.
            "Spark SQL", "SET spark.sql.session.timeZone=UTC",
            // Or each column is called table.column.
            "Apache Hive", "SET hive.resultset.use.unique.column.names=false");

    private HiveConnection() {}

    static Connection adapt(Connection connection) throws SQLException {
        String session = SESSION_BY_PRODUCT.get(connection.getMetaData().getDatabaseProductName());
        if (session != null) {
            try (Statement statement = connection.createStatement()) {
                statement.execute(session);
            }
        }
        return Call.intercept(Connection.class, connection, call -> switch (call.name()) {
            case "prepareStatement" -> statement((PreparedStatement) call.proceed(), (String) call.arguments()[0]);
            case "createStatement" -> readOnly((Statement) call.proceed());
            default -> call.proceed();
        });
    }

    /** For an overwrite, Spark 3.5 drops the table without asking the dialect. */
    private static Statement readOnly(Statement statement) {
        return Call.intercept(Statement.class, statement, call -> {
            if (call.name().equals("executeUpdate")) {
                throw HiveDialect.readOnly();
            }
            return call.proceed();
        });
    }

    /** Sends the SQL as it is. The driver would take a question mark in a name or a comment for a parameter. */
    private static PreparedStatement statement(PreparedStatement statement, String sql) {
        return Call.intercept(PreparedStatement.class, statement, call -> switch (call.name()) {
            case "executeQuery" -> rows(statement.executeQuery(sql));
            case "execute" -> statement.execute(sql);
            default -> call.proceed();
        });
    }

    private static ResultSet rows(ResultSet rows) throws NoSuchFieldException {
        // The driver parses times in the host's zone, which moves those in a daylight-saving gap. This has the text.
        Field received = HiveBaseResultSet.class.getDeclaredField("row");
        received.setAccessible(true);
        return Call.intercept(ResultSet.class, rows, call -> switch (call.name()) {
            case "getBytes" -> rows.getObject(call.index());
            case "getLong" -> rows.getObject(call.index()) instanceof BigDecimal sum ? exactLong(sum) : call.proceed();
            case "getDate", "getTimestamp" -> {
                if (call.proceed() == null) {
                    yield null;
                }
                LocalDateTime time = Utc.parse(((Object[]) received.get(rows))[call.index() - 1].toString());
                yield call.name().equals("getDate") ? Utc.date(time.toLocalDate()) : Utc.timestamp(time);
            }
            default -> call.proceed();
        });
    }

    private static long exactLong(BigDecimal number) throws SQLException {
        try {
            return number.longValueExact();
        } catch (ArithmeticException overflow) {
            throw new SQLDataException(number.toPlainString() + " does not fit a BIGINT.", overflow);
        }
    }
}
