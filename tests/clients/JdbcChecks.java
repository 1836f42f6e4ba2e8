import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** What a JDBC tool does, against the tests' table. It ends with an exception if an answer is wrong. */
public class JdbcChecks {
    static void check(Object actual, Object expected) {
        if (!Objects.equals(actual, expected)) throw new AssertionError(actual + " should be " + expected);
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        try (rows) {
            List<String> values = new ArrayList<>();
            while (rows.next()) values.add(rows.getString(name));
            return values;
        }
    }

    public static void main(String[] arguments) throws SQLException {
        String url = "jdbc:arrow-flight-sql://" + arguments[0] + "?useEncryption=false&catalog=datafusion";
        try (Connection connection = DriverManager.getConnection(url)) {
            DatabaseMetaData server = connection.getMetaData();
            check(server.getDatabaseProductName(), "pagescan");
            check(server.supportsTransactions(), false);
            check(server.supportsFullOuterJoins(), true);
            check(server.getDefaultTransactionIsolation(), Connection.TRANSACTION_NONE);
            check(column(server.getCatalogs(), "TABLE_CAT"), List.of("datafusion"));
            check(column(server.getSchemas(), "TABLE_SCHEM"), List.of("public"));
            check(column(server.getTableTypes(), "TABLE_TYPE"), List.of("TABLE", "VIEW"));
            check(column(server.getTables(null, null, "ev%", null), "TABLE_NAME"), List.of("events"));
            check(column(server.getColumns(null, null, "events", "price"), "DECIMAL_DIGITS"), List.of("2"));
            check(column(server.getPrimaryKeys(null, null, "events"), "COLUMN_NAME"), List.of());
            check(column(server.getImportedKeys(null, null, "events"), "FK_NAME"), List.of());

            try (PreparedStatement query =
                    connection.prepareStatement("select name from events where price = ? and kind = ? limit ?")) {
                query.setBigDecimal(1, new BigDecimal("0.42"));
                query.setString(2, "buy");
                query.setLong(3, 5);
                check(column(query.executeQuery(), "name"), List.of("name 000042"));
            }
            try (Statement statement = connection.createStatement()) {
                check(column(statement.executeQuery("select * from events"), "name").size(), 60_000);
                check(statement.executeUpdate("create table keys (id bigint)"), 0);
                try (PreparedStatement insert = connection.prepareStatement("insert into keys values (?)")) {
                    insert.setLong(1, 7);
                    check(insert.executeUpdate(), 1);
                }
                check(column(statement.executeQuery("select id from keys"), "id"), List.of("7"));
                statement.execute("drop table keys");
            }
        }
    }
}
