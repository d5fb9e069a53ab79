package twinspark.dialects;

import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.IntegralType;

final class HivePushDown extends TypedPushDown {
    /** The round trip sheds a column's collation, and the padding rules of CHAR. */
    @Override
    String comparable(String column, DataType type) {
        return DataTypes.StringType.equals(type) ? "CAST(CAST(" + column + " AS BINARY) AS STRING)" : column;
    }

    /** Spark's server puts quotes around text that has a collation. */
    @Override
    String fetched(String value, String serverType) {
        return serverType.equals("string") ? comparable(value, DataTypes.StringType) : value;
    }

    /** Outside ANSI mode, a sum of integers wraps around, and a sum of decimals that overflows is null. */
    @Override
    String sum(String modifier, String column, DataType type) {
        String term = type instanceof IntegralType ? "CAST(" + column + " AS DECIMAL(20, 0))" : column;
        String sum = "SUM(" + modifier + term + ")";
        String check = "ASSERT_TRUE(COUNT(" + column + ") = 0 OR " + sum + " IS NOT NULL)";
        return "CASE WHEN " + check + " IS NULL THEN " + sum + " END";
    }

    /** The server replaces ${name} with a variable's value, even inside a string. */
    @Override
    String text(String value) {
        return "'" + value.replace("\\", "\\\\").replace("'", "\\'").replace("${", "$\\{") + "'";
    }
}
