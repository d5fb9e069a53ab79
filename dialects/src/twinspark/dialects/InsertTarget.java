package twinspark.dialects;

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLDataException;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Types;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The columns that an INSERT fills. Even in strict mode, MariaDB drops the digits of a fraction that do not fit. */
record InsertTarget(List<Column> columns) {
    record Column(String name, int sqlType, int scale) {}

    private static final Pattern SPARKS_INSERT =
            Pattern.compile("(?s)INSERT INTO (.+?) \\(((?:`[^`]*+`,?)++)\\) VALUES \\([?,]+\\)");

    /** Any other statement has no columns, and no parameters either. */
    static InsertTarget of(Connection connection, String sql) throws SQLException {
        List<Column> columns = new ArrayList<>();
        Matcher insert = SPARKS_INSERT.matcher(sql);
        if (insert.matches()) {
            String query = "SELECT " + insert.group(2) + " FROM " + insert.group(1) + " WHERE 1=0";
            try (Statement statement = connection.createStatement();
                    ResultSet none = statement.executeQuery(query)) {
                ResultSetMetaData about = none.getMetaData();
                for (int index = 1; index <= about.getColumnCount(); index++) {
                    columns.add(
                            new Column(about.getColumnLabel(index), about.getColumnType(index), about.getScale(index)));
                }
            }
        }
        return new InsertTarget(columns);
    }

    void requireFits(int parameter, BigDecimal number) throws SQLException {
        Column column = columns.get(parameter - 1);
        boolean exact =
                switch (column.sqlType()) {
                    case Types.DECIMAL,
                            Types.BIGINT,
                            Types.INTEGER,
                            Types.SMALLINT,
                            Types.TINYINT,
                            Types.BOOLEAN -> true;
                    default -> false;
                };
        if (exact && exceeds(number, column.scale())) {
            throw lossy(column, number.toPlainString());
        }
    }

    void requireFits(int parameter, LocalDateTime time) throws SQLException {
        Column column = columns.get(parameter - 1);
        boolean losesTime =
                column.sqlType() == Types.DATE && !time.toLocalTime().equals(LocalTime.MIDNIGHT);
        boolean losesFraction =
                column.sqlType() == Types.TIMESTAMP && exceeds(BigDecimal.valueOf(time.getNano(), 9), column.scale());
        if (losesTime || losesFraction) {
            throw lossy(column, time.toString());
        }
    }

    private static boolean exceeds(BigDecimal number, int scale) {
        return number.scale() > scale && number.stripTrailingZeros().scale() > scale;
    }

    private static SQLException lossy(Column column, String value) {
        return new SQLDataException("Column " + PushDown.quote(column.name()) + " cannot hold " + value
                + " exactly. Round the value, or widen the column.");
    }
}
