package sqlcounter

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Table returns the definition of a counter table. The empty name is the default.
func Table(name string) sqlstore.Table {
	return sqlstore.Table{Name: cmp.Or(name, "idgen_segments"), Columns: []string{
		"biz_type VARCHAR(128) NOT NULL PRIMARY KEY",
		"max_id BIGINT NOT NULL DEFAULT 0",
		"step BIGINT NOT NULL DEFAULT 1",
		"version BIGINT NOT NULL DEFAULT 0",
		"place VARCHAR(64) NOT NULL DEFAULT ''",
		"incarnation VARCHAR(64) NOT NULL DEFAULT ''",
		"margin BIGINT NOT NULL DEFAULT 0",
		"narrow INT NOT NULL DEFAULT 0",
	}}
}

// keyColumnInfo describes biz_type in a table that may be the user's own.
type keyColumnInfo struct {
	isNumeric, isUnique bool
	hasMetadata         bool // the table can have metadata rows
}

// prepareTable creates the table or adds its missing columns.
func (s *server) prepareTable(c sqlstore.Conn) (keyColumnInfo, error) {
	if err := c.Ensure(s.table); err != nil {
		return keyColumnInfo{}, err
	}
	if cached := s.cachedKeyColumn.Load(); cached != nil {
		return *cached, nil
	}
	types, err := c.ColumnTypes(s.table)
	if err != nil {
		return keyColumnInfo{}, err
	}
	if err := s.addColumns(c, types); err != nil {
		return keyColumnInfo{}, err
	}
	var indexCount int64
	if err := c.Query(c.Store.NameIsUnique, s.table.Args(c.Dialect), sqlstore.Into(&indexCount)); err != nil {
		return keyColumnInfo{}, err
	}
	isText := isTextType(types["biz_type"])
	info := keyColumnInfo{isNumeric: !isText, isUnique: indexCount > 0, hasMetadata: isText && indexCount > 0 && !c.Embedded}
	s.cachedKeyColumn.Store(&info)
	return info, nil
}

func isTextType(columnType string) bool {
	return strings.Contains(columnType, "CHAR") || strings.Contains(columnType, "TEXT") || strings.Contains(columnType, "BINARY")
}

// buildAlterStatements returns a statement for each column that is not among types.
func (s *server) buildAlterStatements(c sqlstore.Conn, types map[string]string) (statements []string) {
	for _, definition := range s.table.Columns[2:] { // after the name and the counter itself
		if name, _, _ := strings.Cut(definition, " "); types[name] == "" {
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s", c.QuoteTable(s.table.Name), definition))
		}
	}
	return statements
}

func (s *server) addColumns(c sqlstore.Conn, types map[string]string) error {
	var addErr error
	for _, statement := range s.buildAlterStatements(c, types) {
		_, _, err := c.Exec(statement, nil)
		addErr = cmp.Or(addErr, err)
	}
	if addErr == nil {
		return nil
	}
	types, err := c.ColumnTypes(s.table) // another client may have added them first
	if left := s.buildAlterStatements(c, types); err == nil && len(left) > 0 {
		return fmt.Errorf("%w: the table lacks columns (run %s): %w", strategies.ErrMisconfigured, strings.Join(left, "; "), addErr)
	}
	return err
}

// validateCounterName refuses a name that the table would take for another.
func (k keyColumnInfo) validateCounterName(table, name string) error {
	n, err := strconv.ParseInt(name, 10, 64)
	if k.isNumeric && (err != nil || strconv.FormatInt(n, 10) != name) {
		return fmt.Errorf("%w: biz_type in %s is a number, and %q is not (write that number as the prefix)", strategies.ErrMisconfigured, table, name)
	}
	return nil
}
