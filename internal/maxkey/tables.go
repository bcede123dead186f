// Package maxkey finds the largest stored key of each counter, in all tables of a model: in every
// database that has the plugin, and in every table whose name differs only by a number or a date.
//
// Tables reads on one connection. Scanner runs such reads on connections of its own, where they
// outlive their callers, and a Tracker collects their results for one counter.
package maxkey

import (
	"database/sql/driver"
	"slices"
	"sync/atomic"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
)

// Key identifies the rows of one counter.
type Key struct {
	Scope  string
	Period format.Date
	// BinaryFields is as in format.ScopeValue.
	BinaryFields uint8
	// HasAliases says that the column can treat other spellings of the scope as equal.
	HasAliases bool
}

// Column describes a field that holds counted keys.
type Column struct {
	Name      string        // for messages
	Field, At *schema.Field // At may be nil
	Scope     format.Scope
	Scheme    *format.Scheme
	HoldsText bool
	// HasStart says that the tag has start=, which stands for the rows that row-level security hides.
	HasStart bool
	// IsGapless says that the field is scanned only on its callers' connections.
	IsGapless bool
	// GetLimit returns the largest key that counts. Larger ones are from another generator.
	GetLimit func(Key) int64
	// IgnoresCase is set if some table of the field is known to compare its text that way.
	IgnoresCase atomic.Bool
}

// StoresPeriod reports whether a stored row tells its period.
func (c *Column) StoresPeriod() bool {
	return c.Scheme.PrintsPeriod() || c.At != nil && c.At.DBName != ""
}

// listFields returns the field itself, then those of its scope and time that are columns, and then extraFields.
func (c *Column) listFields(extraFields ...*schema.Field) (fields []*schema.Field) {
	for _, f := range slices.Concat([]*schema.Field{c.Field}, c.Scope.Fields, []*schema.Field{c.At}, extraFields) {
		if f != nil && f.DBName != "" && !slices.Contains(fields, f) {
			fields = append(fields, f)
		}
	}
	return fields
}

// Depth says how far to read where no index leads to the rows of a counter.
type Depth int

// The depths.
const (
	Sample  Depth = iota // sampleRowCount rows of each table: the last ones by the index, if there is one
	Full                 // all rows
	Locking              // all rows, also those newer than the transaction's snapshot
)

const sampleRowCount = 10_000

// Tables is some tables of one column, on one connection.
type Tables struct {
	conn     catalog.Conn
	column   *Column
	siblings []catalog.Sibling // that the account may read

	skipped       error // see Result.Skipped
	insertOnlyErr error // set if the account may read none of the tables
}

// ListTables returns the tables with a base name that have the columns of the field, its inputs and extraFields.
func ListTables(conn catalog.Conn, column *Column, baseName catalog.Name, extraFields ...*schema.Field) (Tables, error) {
	siblings, err := conn.ListSiblings(baseName, column.listFields(extraFields...)...)
	if baseName.Schema == catalog.AnySchema { // which includes those of other applications
		siblings = slices.DeleteFunc(siblings, catalog.Sibling.IsDenied)
	}
	return newTables(conn, column, siblings), err
}

// ListOwnTables returns the table of a statement. With includesSiblings, and under a plugin such as
// gorm.io/sharding, it returns the siblings instead if there are any.
func ListOwnTables(t *catalog.Table, column *Column, includesSiblings bool, extraFields ...*schema.Field) (Tables, error) {
	if column.Scope.HasSchema {
		return listOwnSchemaTables(t, column, includesSiblings || t.Rewritten(), extraFields)
	}
	if t.Dialect != nil && (includesSiblings || t.Rewritten()) {
		tables, err := ListTables(t.Unwrapped(), column, t.Name().TrimSuffix(), extraFields...)
		if err != nil || len(tables.siblings) > 0 || tables.insertOnlyErr != nil {
			return tables, err
		}
	}
	return newTables(t.Unwrapped(), column, []catalog.Sibling{t.AsSibling(column.listFields()...)}), nil
}

// WithConn returns the same tables on another connection to their database.
func (t Tables) WithConn(conn catalog.Conn) Tables {
	t.conn = conn
	return t
}

// RequireSelect fails if the account may read none of the tables.
func (t Tables) RequireSelect() error { return t.insertOnlyErr }

// Result is what FindMaxKeys has found.
type Result struct {
	MaxKeys map[Key]int64
	// Spellings has the stored spellings of each scope with Key.HasAliases.
	Spellings map[Key][]string
	// IsPartial says that a Full read could find more.
	IsPartial bool
	// Skipped says why some rows cannot be read on any connection of the account. It matches ErrMisconfigured.
	Skipped error
}

// FindMaxKeys returns the largest stored number of each key. With an error it returns those that it did find.
func (t Tables) FindMaxKeys(keys []Key, depth Depth) (Result, error) {
	result := Result{MaxKeys: map[Key]int64{}, Spellings: map[Key][]string{}}
	column := t.column
	if !column.StoresPeriod() {
		return result, nil
	}
	result.Skipped = t.skipped
	if len(keys) == 0 {
		return result, nil
	}
	isSingleText := !column.Scope.IsSet() && !column.Scheme.IsDated()
	result.IsPartial = depth == Sample && slices.ContainsFunc(t.siblings, func(s catalog.Sibling) bool {
		return !t.isIndexed(s) || isSingleText && s.Columns[column.Field].HoldsText(column.HoldsText)
	})
	if isSingleText && depth != Locking {
		maxKey, err := t.aggregate(depth)
		result.MaxKeys[Key{}] = maxKey
		return result, err
	}
	limits := make(map[Key]int64, len(keys))
	for _, key := range keys {
		limits[key] = column.GetLimit(key)
	}
	err := t.ReadRows(Search{Keys: keys, Depth: depth, maxNumber: column.GetLimit(keys[0])}, func(row Row) {
		if limit, isRequested := limits[row.Key]; isRequested && row.IsValid && row.Number <= limit {
			result.MaxKeys[row.Key] = max(result.MaxKeys[row.Key], row.Number)
		}
		if spellings := result.Spellings[row.Key]; row.HasAliases && limits[row.Key] > 0 && !slices.Contains(spellings, row.StoredScope) {
			result.Spellings[row.Key] = append(spellings, row.StoredScope)
		}
	})
	return result, err
}

// HoldsAny reports whether a row in the scope of key has one of numbers.
func (t Tables) HoldsAny(key Key, numbers []driver.Value, depth Depth) (isFound bool, err error) {
	err = t.ReadRows(Search{Keys: []Key{key}, Numbers: numbers, Depth: depth}, func(Row) { isFound = true })
	return isFound, err
}

// isIndexed reports whether an index leads to the rows of a counter.
func (t Tables) isIndexed(s catalog.Sibling) bool {
	leading := t.column.Scope.Fields
	switch {
	case len(leading) > 0:
	case t.column.Scheme.PrintsPeriod():
		leading = []*schema.Field{t.column.Field}
	default:
		leading = []*schema.Field{t.column.At}
	}
	return slices.ContainsFunc(leading, func(f *schema.Field) bool { return s.Columns[f].LeadsIndex })
}

// getQuote returns what GORM's JSON serializer puts on both sides of a text key.
func (c *Column) getQuote() string {
	if _, isJSON := c.Field.Serializer.(schema.JSONSerializer); isJSON && c.HoldsText {
		return `"`
	}
	return ""
}
