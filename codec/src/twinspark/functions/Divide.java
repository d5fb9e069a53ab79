package twinspark.functions;

import java.math.BigDecimal;
import java.math.RoundingMode;
import org.apache.spark.sql.api.java.UDF3;

/** The SQL function (sum, count, places) that gives a mean, rounded as Spark's avg rounds it. Decimals pass as text. */
public final class Divide implements UDF3<String, Long, Integer, String> {
    private static final long serialVersionUID = 1L;

    @Override
    public String call(String sum, Long count, Integer places) {
        if (sum == null || count == null) {
            return null;
        }
        return new BigDecimal(sum)
                .divide(BigDecimal.valueOf(count), places, RoundingMode.HALF_UP)
                .toPlainString();
    }
}
