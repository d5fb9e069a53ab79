package twinspark.dialects;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLFeatureNotSupportedException;
import java.sql.Timestamp;
import java.time.ZoneOffset;
import java.util.Calendar;
import java.util.GregorianCalendar;
import java.util.TimeZone;

/** Asks any driver, in JDBC's standard way, for timestamps in UTC and not in the host's zone. */
final class UtcConnection {
    private UtcConnection() {}

    static Connection adapt(Connection connection) {
        return Call.intercept(
                Connection.class,
                connection,
                call -> call.name().equals("prepareStatement")
                        ? statement((PreparedStatement) call.proceed())
                        : call.proceed());
    }

    private static PreparedStatement statement(PreparedStatement statement) {
        Calendar utc = new GregorianCalendar(TimeZone.getTimeZone(ZoneOffset.UTC));
        return Call.intercept(PreparedStatement.class, statement, call -> switch (call.name()) {
            case "executeQuery" -> rows((ResultSet) call.proceed(), utc);
            case "setTimestamp" -> {
                try {
                    statement.setTimestamp(call.index(), (Timestamp) call.arguments()[1], utc);
                    yield null;
                } catch (SQLFeatureNotSupportedException noCalendars) {
                    yield call.proceed();
                }
            }
            default -> call.proceed();
        });
    }

    private static ResultSet rows(ResultSet rows, Calendar utc) {
        return Call.intercept(ResultSet.class, rows, call -> {
            if (!call.name().equals("getTimestamp")) {
                return call.proceed();
            }
            try {
                return rows.getTimestamp(call.index(), utc);
            } catch (SQLFeatureNotSupportedException noCalendars) {
                return call.proceed();
            }
        });
    }
}
