package twinspark.dialects;

import java.sql.Date;
import java.sql.Timestamp;
import java.time.LocalDate;
import java.time.LocalDateTime;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;

/** Carries UTC clock times in the java.sql types, which go by the host's zone and the Julian calendar. */
final class Utc {
    private Utc() {}

    static LocalDateTime clockTime(Timestamp timestamp) {
        return DateTimeUtils.microsToLocalDateTime(DateTimeUtils.fromJavaTimestamp(timestamp));
    }

    static LocalDate day(Date date) {
        return LocalDate.ofEpochDay(DateTimeUtils.fromJavaDate(date));
    }

    /** Reads a date or a date and time as SQL writes them. */
    static LocalDateTime parse(String text) {
        return text.contains(" ")
                ? LocalDateTime.parse(text.replace(' ', 'T'))
                : LocalDate.parse(text).atStartOfDay();
    }

    static Timestamp timestamp(LocalDateTime clockTime) {
        Timestamp timestamp = DateTimeUtils.toJavaTimestamp(DateTimeUtils.localDateTimeToMicros(clockTime));
        requireSame(clockTime, clockTime(timestamp));
        return timestamp;
    }

    static Date date(LocalDate day) {
        Date date = DateTimeUtils.toJavaDate(Math.toIntExact(day.toEpochDay()));
        requireSame(day, day(date));
        return date;
    }

    private static void requireSame(Object value, Object carried) {
        if (!value.equals(carried)) {
            throw new IllegalArgumentException(
                    "Spark's JDBC source would change " + value + " to " + carried + ". Cast it to text in a query.");
        }
    }
}
