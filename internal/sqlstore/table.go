package sqlstore

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/dialect"
)

// Table is one of idgen's own tables.
type Table struct {
	Name    string
	Columns []string // their definitions; the first is of a column that UPDATE may set
}

// WorkerTable returns the definition of snowflake's table. The empty name is the default.
func WorkerTable(name string) Table {
	return Table{Name: cmp.Or(name, "idgen_workers"), Columns: []string{
		"worker INT NOT NULL PRIMARY KEY",
		"leased_until BIGINT NOT NULL",
		"aside_until BIGINT NOT NULL DEFAULT 0",
		"epoch BIGINT NOT NULL",
		"incarnation VARCHAR(64) NOT NULL",
	}}
}

var tableName = regexp.MustCompile(`^(\w{1,63}\.)?\w{1,63}$`)

// Check refuses a name that not every database takes.
func (t Table) Check() error {
	if !tableName.MatchString(t.Name) {
		return fmt.Errorf("the table name %q is not 1 to 63 letters, digits and underscores, after an optional schema and a dot", t.Name)
	}
	return nil
}

// DDL returns the statement that creates the table.
func (t Table) DDL(d *dialect.Dialect) string {
	ddl, _ := d.Bind(d.Store.CreateTable, Args{"table": d.QuoteTable(t.Name), "columns": dialect.Raw("\n  " + strings.Join(t.Columns, ",\n  ") + "\n")})
	return ddl
}

// Args returns the parameters that name the table in the statements of a dialect.
func (t Table) Args(d *dialect.Dialect) Args {
	schema, name, qualified := strings.Cut(t.Name, ".")
	if !qualified {
		schema, name = "", t.Name
	}
	return Args{"table": d.QuoteTable(t.Name), "quoted_name": string(d.QuoteTable(t.Name)), "schema": schema, "name": name}
}

// Ensure creates the table if it is missing, and runs no DDL otherwise.
func (c Conn) Ensure(t Table) error {
	// A write, because SQLite cannot wait for its lock in a transaction that began with a read.
	// Sent as a query, because gorm.io/sharding panics when it logs an Exec that failed.
	touch := func() error {
		column, _, _ := strings.Cut(t.Columns[0], " ")
		return c.Query("UPDATE {table} SET {column} = {column} WHERE 1 = 0", Args{"table": c.QuoteTable(t.Name), "column": dialect.Raw(column)}, Into())
	}
	stored, _ := c.gracePeriods.LoadOrStore(t.Name, new(MissingRowGracePeriod))
	gracePeriod := stored.(*MissingRowGracePeriod)
	for {
		err := touch()
		isPresent := !c.MissingTable(err)
		if isPresent && err != nil {
			return err
		}
		mustWait := gracePeriod.Observe(c, isPresent)
		if isPresent {
			return nil
		}
		if !mustWait {
			break
		}
		if err := backend.Sleep(c.Context, GracePollInterval); err != nil {
			return err
		}
	}
	// PostgreSQL fails all but one of several racing creators, even with IF NOT EXISTS.
	_, _, createErr := c.Exec(t.DDL(c.Dialect), nil)
	if err := touch(); err != nil {
		return fmt.Errorf("cannot create the table %s (create it with the output of idgen ddl, and grant SELECT, INSERT and UPDATE): %w", t.Name, errors.Join(createErr, err))
	}
	return nil
}

// ColumnTypes returns the database's type of each column of a table, by its name in lower case.
func (c Conn) ColumnTypes(t Table) (map[string]string, error) {
	types := map[string]string{}
	read := func() error {
		return c.read("SELECT * FROM {table} WHERE 1 = 0", t.Args(c.Dialect), func(rows *sql.Rows) error {
			columns, err := rows.ColumnTypes()
			for _, column := range columns {
				types[strings.ToLower(column.Name())] = strings.ToUpper(column.DatabaseTypeName())
			}
			return err
		})
	}
	err := read()
	if dialect.HasCode(err, "0A000") { // PostgreSQL's driver had prepared it before a column was added
		err = read()
	}
	return types, err
}
