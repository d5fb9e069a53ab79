package twinspark.dialects;

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.Date;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLDataException;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.time.LocalDateTime;
import java.time.format.DateTimeParseException;

/** Keeps MariaDB and its driver from changing a value on the way in or out. */
final class MariaDbConnection {
    private static final String SESSION = String.join(
            ", ",
            "SET time_zone = '+00:00'",
            "sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')",
            "sql_select_limit = 18446744073709551615",
            // Moved below a query's own GROUP BY, an exact filter on text would drop part of a group.
            "optimizer_switch = 'condition_pushdown_for_derived=off'",
            // Rows are streamed, and Spark may stop reading to sort or spill.
            "net_write_timeout = 3600");

    private MariaDbConnection() {}

    static Connection adapt(Connection connection) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            statement.execute(SESSION);
        }
        return Call.intercept(Connection.class, connection, call -> {
            if (!call.name().equals("prepareStatement")) {
                return call.proceed();
            }
            InsertTarget target = InsertTarget.of(connection, (String) call.arguments()[0]);
            return statement(target, (PreparedStatement) call.proceed());
        });
    }

    private static PreparedStatement statement(InsertTarget target, PreparedStatement statement) {
        return Call.intercept(PreparedStatement.class, statement, call -> {
            switch (call.name()) {
                case "executeQuery":
                    return rows((ResultSet) call.proceed());
                case "setDate":
                    statement.setObject(call.index(), Utc.day((Date) call.arguments()[1]));
                    return null;
                case "setTimestamp":
                    LocalDateTime time = Utc.clockTime((Timestamp) call.arguments()[1]);
                    target.requireFits(call.index(), time);
                    statement.setObject(call.index(), time);
                    return null;
                case "setBigDecimal":
                    target.requireFits(call.index(), (BigDecimal) call.arguments()[1]);
                    return call.proceed();
                case "setDouble", "setFloat":
                    target.requireFits(call.index(), finite(call.arguments()[1]));
                    return call.proceed();
                default:
                    return call.proceed();
            }
        });
    }

    private static BigDecimal finite(Object number) throws SQLException {
        if (!Double.isFinite(((Number) number).doubleValue())) {
            throw new SQLDataException("MariaDB cannot store " + number + ".");
        }
        return new BigDecimal(number.toString());
    }

    private static ResultSet rows(ResultSet rows) {
        return Call.intercept(ResultSet.class, rows, call -> switch (call.name()) {
            case "getBoolean" -> flag(rows, call.index());
            case "getDate" -> rows.getString(call.index()) == null
                    ? null
                    : Utc.date(time(rows, call.index()).toLocalDate());
            case "getTimestamp" -> rows.getString(call.index()) == null
                    ? null
                    : Utc.timestamp(time(rows, call.index()));
            default -> call.proceed();
        });
    }

    /** BOOLEAN is TINYINT(1), which holds any byte. */
    private static boolean flag(ResultSet rows, int column) throws SQLException {
        long value = rows.getLong(column);
        if (value != 0 && value != 1) {
            throw unreadable(rows, column, "which is no boolean. Add tinyInt1isBit=false to the URL to read numbers.");
        }
        return value == 1;
    }

    /** Dates and times are selected as text: see {@link MariaDbPushDown#fetched}. */
    private static LocalDateTime time(ResultSet rows, int column) throws SQLException {
        try {
            return Utc.parse(rows.getString(column));
        } catch (DateTimeParseException invalid) {
            throw unreadable(rows, column, "which is no date. Read it through a query with NULLIF(column, 0).");
        }
    }

    private static SQLException unreadable(ResultSet rows, int column, String advice) throws SQLException {
        String name = rows.getMetaData().getColumnLabel(column);
        return new SQLDataException(name + " holds " + rows.getString(column) + ", " + advice);
    }
}
