import java.sql.*;

/** Looks up one event through the Arrow Flight SQL JDBC driver. The argument is the server's HOST:PORT. */
public class Lookup {
    public static void main(String[] arguments) throws SQLException {
        String url = "jdbc:arrow-flight-sql://" + arguments[0] + "?useEncryption=false";
        try (Connection connection = DriverManager.getConnection(url);
                PreparedStatement query = connection.prepareStatement("select id, kind from 'events/' where id = ?")) {
            query.setLong(1, 42);
            try (ResultSet rows = query.executeQuery()) {
                while (rows.next()) System.out.println(rows.getLong("id") + " " + rows.getString("kind"));
            }
        }
    }
}
