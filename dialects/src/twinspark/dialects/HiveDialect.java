package twinspark.dialects;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Types;
import org.apache.spark.sql.execution.datasources.jdbc.JdbcOptionsInWrite;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.StructField;
import scala.Option;

public final class HiveDialect extends BacktickDialect {
    static final String PREFIX = "jdbc:hive2:";
    private static final long serialVersionUID = 1L;

    @Override
    boolean claims(String lowerCaseUrl) {
        return lowerCaseUrl.startsWith(PREFIX);
    }

    @Override
    Connection adapt(Connection connection) throws SQLException {
        return HiveConnection.adapt(connection);
    }

    @Override
    PushDown pushDown() {
        return new HivePushDown();
    }

    @Override
    Option<DataType> sparkType(int sqlType, String typeName, int size, Metadata column) {
        return switch (sqlType) {
                // Nested values and intervals arrive as text.
            case Types.ARRAY, Types.STRUCT, Types.JAVA_OBJECT, Types.OTHER -> Option.apply(DataTypes.StringType);
            default -> super.sparkType(sqlType, typeName, size, column);
        };
    }

    // The driver has no batches. Each first step of a write is refused, or an overwrite would drop the table and fail.

    @Override
    public void createTable(Statement statement, String table, String columns, JdbcOptionsInWrite options) {
        throw readOnly();
    }

    @Override
    public String dropTable(String table) {
        throw readOnly();
    }

    @Override
    public String insertIntoTable(String table, StructField[] fields) {
        throw readOnly();
    }

    static UnsupportedOperationException readOnly() {
        return new UnsupportedOperationException(
                "A jdbc:hive2: URL can only be read: its driver cannot write in batches.");
    }
}
