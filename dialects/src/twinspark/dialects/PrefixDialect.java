package twinspark.dialects;

import java.sql.Connection;
import java.util.Arrays;
import java.util.Locale;
import java.util.stream.Stream;
import org.apache.spark.SparkEnv;
import org.apache.spark.sql.internal.SQLConf;

/** For the URL prefixes that a user names, where nothing else is known of the server. */
public final class PrefixDialect extends BacktickDialect {
    private static final long serialVersionUID = 1L;
    private static final String SETTING = "spark.twinspark.backtickPrefixes";

    @Override
    boolean claims(String lowerCaseUrl) {
        Stream<String> taken = Stream.of(HiveDialect.PREFIX, LensesDialect.PREFIX, MariaDbDialect.PREFIX);
        if (taken.anyMatch(lowerCaseUrl::startsWith)) {
            return false;
        }
        // A task sees the session's settings only as part of a SQL query, but always those that Spark started with.
        String atStart = SparkEnv.get() == null ? "" : SparkEnv.get().conf().get(SETTING, "");
        String prefixes = atStart + "," + SQLConf.get().getConfString(SETTING, "");
        return Arrays.stream(prefixes.toLowerCase(Locale.ROOT).split(","))
                .map(String::strip)
                .anyMatch(prefix -> !prefix.isEmpty() && lowerCaseUrl.startsWith(prefix));
    }

    @Override
    Connection adapt(Connection connection) {
        return UtcConnection.adapt(connection);
    }
}
