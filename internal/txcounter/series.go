package txcounter

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strconv"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

const selectUsedCounters = "SELECT name FROM {table} WHERE name LIKE {pattern} ESCAPE '!' AND last_number > 0 LIMIT {count}"

// HasCounter implements gormbackend.CounterFinder, on the connection of stmt.
func (s *Store) HasCounter(ctx context.Context, stmt *gorm.DB, pattern string, newNames []string) (isFound bool, err error) {
	db, err := s.findDatabase(stmt)
	if err != nil {
		return false, err
	}
	c := db.On(ctx, gormcompat.InnerPool(stmt.Statement.ConnPool))
	table, err := db.resolveTable(c, cmp.Or(newNames...))
	if err != nil {
		return false, err
	}
	args := sqlstore.Args{"table": table, "pattern": pattern, "count": dialect.Raw(strconv.Itoa(len(newNames) + 1))}
	err = c.Query(selectUsedCounters, args, func(rows *sql.Rows) error {
		var name string
		err := rows.Scan(&name)
		isFound = isFound || err == nil && !slices.Contains(newNames, name)
		return err
	})
	if db.MissingTable(err) { // before the first Ready has created it
		return false, nil
	}
	return isFound, err
}
