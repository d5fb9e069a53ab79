package twinspark.dialects;

import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;

final class MariaDbPushDown extends TypedPushDown {
    @Override
    String comparable(String column, DataType type) {
        return switch (type.typeName()) {
                // The default collations ignore case, accents and trailing spaces.
            case "string" -> "CONVERT(" + column + " USING utf8mb4) COLLATE utf8mb4_nopad_bin";
                // A BIT would compare as a number.
            case "binary" -> "CAST(" + column + " AS BINARY)";
                // Beside a bare YEAR, 24 means 2024.
            case "short" -> "(" + column + " + 0)";
            case "boolean" -> "(" + column + " <> 0)";
            default -> column;
        };
    }

    /** The driver moves times in a daylight-saving gap of the host, reads 0000-00-00 as null, and pads a TIME. */
    @Override
    String fetched(String value, String serverType) {
        return switch (serverType) {
            case "DATE", "DATETIME", "TIMESTAMP", "TIME" -> "CAST(" + value + " AS CHAR)";
            default -> value;
        };
    }

    /** ONLY_FULL_GROUP_BY does not see that a selected expression is the one grouped by. */
    @Override
    String groupValue(String column, DataType type) {
        return "MIN(" + comparable(column, type) + ")";
    }

    /** Sorting looks only at the start of a long value, and would split its group or merge it with another. */
    @Override
    String groupKey(String column, DataType type) {
        String key = comparable(column, type);
        boolean canBeLong = DataTypes.StringType.equals(type) || DataTypes.BinaryType.equals(type);
        return canBeLong ? key + ", IF(LENGTH(" + column + ") > 15, SHA2(" + column + ", 256), '')" : key;
    }

    /** Exact numbers add up in 65 digits, so what does not fit fails in Spark. A FLOAT(m, d) would round to d. */
    @Override
    String sum(String modifier, String column, DataType type) {
        boolean floating = DataTypes.FloatType.equals(type) || DataTypes.DoubleType.equals(type);
        return "SUM(" + modifier + (floating ? "CAST(" + column + " AS DOUBLE)" : column) + ")";
    }

    /** Hexadecimal means the same with and without NO_BACKSLASH_ESCAPES and EMPTY_STRING_IS_NULL. */
    @Override
    String text(String value) {
        return value.matches("[ -~&&[^'\\\\]]+")
                ? "'" + value + "'"
                : "_utf8mb4 X'" + HexFormat.of().formatHex(value.getBytes(StandardCharsets.UTF_8)) + "'";
    }
}
