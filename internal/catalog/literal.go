package catalog

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"strings"

	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/dialect"
)

// MaxParameters is the smallest limit on the parameters of a statement, which is SQLite's.
const MaxParameters = 32766

// rawSQL is written as it is. Unlike in a clause.Expr, no character of it is a placeholder.
type rawSQL string

// Build implements clause.Expression.
func (r rawSQL) Build(builder clause.Builder) { _, _ = builder.WriteString(string(r)) }

// FormatLiteral returns a value for a column as SQL, so that it takes no parameter. It reports false
// for a type or a database whose literals it does not know.
func (c Conn) FormatLiteral(value driver.Value, column Column) (clause.Expression, bool) {
	switch value := value.(type) {
	case int64, uint64:
		return rawSQL(fmt.Sprint(value)), true
	case string:
		return c.formatText(value), c.Dialect != nil
	case []byte:
		return c.formatBytes(value, column), c.Dialect != nil
	}
	return nil, false
}

var postgresEscapes = strings.NewReplacer(`\`, `\\`, `'`, `''`)

func (c Conn) formatText(text string) rawSQL {
	switch c.Dialect {
	case dialect.MySQL: // in hex, since the meaning of a backslash depends on sql_mode
		return rawSQL("_utf8mb4 X'" + hex.EncodeToString([]byte(text)) + "'")
	case dialect.Postgres:
		return rawSQL("E'" + postgresEscapes.Replace(text) + "'")
	}
	return rawSQL("CAST(X'" + hex.EncodeToString([]byte(text)) + "' AS TEXT)")
}

func (c Conn) formatBytes(bytes []byte, column Column) rawSQL {
	digits := hex.EncodeToString(bytes)
	switch {
	case c.Dialect != dialect.Postgres:
		return rawSQL("X'" + digits + "'")
	case column.IsUUID():
		return rawSQL("'" + digits + "'")
	}
	return rawSQL(`E'\\x` + digits + "'")
}
