package sqlstore

import (
	"database/sql"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/strategies"
)

// Page selects rows of a table of counters, in the order of the server's collation. The zero value selects all.
type Page struct {
	// Prefixes, if not empty, selects the counters of those prefixes, with all their scopes and periods.
	Prefixes []string
	// Name, if not empty, selects one counter. IgnoresCase adds those that differ from it only in case.
	Name        string
	IgnoresCase bool
	// After is the last name of the previous page.
	After string
	Limit int
}

// ListedCounter is one row of a Page.
type ListedCounter struct {
	Name string // as stored
	strategies.Status
}

// CounterColumns has an SQL expression for each part of a ListedCounter.
type CounterColumns struct{ Name, Class, Position dialect.Raw }

// ReadPage returns the Name, Class and Position of each counter of page. A missing table has none.
// Rows named "table=..." hold metadata, and are omitted.
func (c Conn) ReadPage(table Table, columns CounterColumns, page Page) (counters []ListedCounter, err error) {
	query := "SELECT {name}, {class}, {position} FROM {table} WHERE {name} > {after} AND SUBSTR({name}, 1, 6) <> 'table='"
	args := Args{"table": c.QuoteTable(table.Name), "name": columns.Name, "class": columns.Class, "position": columns.Position, "after": page.After}
	var conditions []string
	for i, prefix := range page.Prefixes {
		// Not LIKE, which ignores case on SQLite.
		parameter, length := "prefix"+strconv.Itoa(i), strconv.Itoa(utf8.RuneCountInString(prefix)+1)
		conditions = append(conditions, "SUBSTR({name}, 1, "+length+") IN ({"+parameter+"})")
		args[parameter] = dialect.List{prefix, prefix + ","}
	}
	if page.Name != "" {
		conditions = append(conditions, "{name} = {exact_name}")
		args["exact_name"] = page.Name
	}
	if page.IgnoresCase {
		conditions = append(conditions, "LOWER({name}) = {lower_name}")
		args["lower_name"] = strings.ToLower(page.Name)
	}
	if len(conditions) > 0 {
		query += " AND (" + strings.Join(conditions, " OR ") + ")"
	}
	query += " ORDER BY {name}"
	if page.Limit > 0 {
		query += " LIMIT " + strconv.Itoa(page.Limit)
	}
	err = c.Query(query, args, func(rows *sql.Rows) error {
		var counter ListedCounter
		err := rows.Scan(&counter.Name, &counter.Class, &counter.Position)
		counters = append(counters, counter)
		return err
	})
	switch {
	case c.MissingTable(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return counters, nil
}
