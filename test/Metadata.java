import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;

/** Prints what a BI tool learns about the window "sales" from the JDBC URL given. */
public class Metadata {
    static void print(ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            String[] values = new String[columns.length];
            for (int i = 0; i < columns.length; i++) {
                values[i] = rows.getString(columns[i]);
            }
            System.out.println(String.join("|", values));
        }
    }

    public static void main(String[] args) throws SQLException {
        try (Connection db = DriverManager.getConnection(args[0])) {
            db.setReadOnly(true);
            db.setAutoCommit(false);
            DatabaseMetaData meta = db.getMetaData();
            String[] kinds = {"TABLE", "VIEW"};
            print(meta.getTables(null, "public", "sales%", kinds), "TABLE_NAME", "TABLE_TYPE", "REMARKS");
            print(meta.getColumns(null, "public", "sales_live", "%"), "COLUMN_NAME", "TYPE_NAME", "REMARKS");
            print(meta.getIndexInfo(null, "public", "sales", false, true), "COLUMN_NAME");
            print(db.prepareStatement("SELECT * FROM sales_live ORDER BY 1").executeQuery(), "total", "is_closed");
        }
    }
}
