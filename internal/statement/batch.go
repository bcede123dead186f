// Package statement is the rows and keys of one create, and the changes that idgen makes to its statement.
package statement

import (
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/field"
)

// Batch is what one create inserts. It must not be copied.
type Batch struct {
	DB    *gorm.DB
	Stmt  *gorm.Statement
	Model *schema.Schema
	Rows  []Row
	Keys  []Key // the tagged fields that the statement inserts

	// SplitByTable is nil unless the rows are in several tables. It calls visit with the statement on each
	// table in turn, for those of the indexes that are there. Rows without a primary key are in none.
	SplitByTable func(indexes []int, visit func(indexes []int) error) error

	restore []func() // puts the statement back as the caller had it

	oneRow       [1]Row // room for the common case, which saves allocations
	oneKey       [1]Key
	oneGenerated [1]bool
}

// Key is one tagged field in one batch.
type Key struct {
	*field.Field
	// Generated says for each row that idgen made the key, and not the caller.
	Generated []bool
	// Unselected says that the key is inserted although Select does not list it.
	Unselected bool
}

// AnyGenerated reports whether idgen made the key of some row.
func (k Key) AnyGenerated() bool { return slices.Contains(k.Generated, true) }

// AllGenerated reports whether idgen made the key of every row.
func (k Key) AllGenerated() bool { return !slices.Contains(k.Generated, false) }

// Read finds the rows of db's statement. It finds none if the statement inserts none of the fields.
func (b *Batch) Read(db *gorm.DB, fields []*field.Field) error {
	b.DB, b.Stmt, b.Model, b.Keys = db, db.Statement, db.Statement.Schema, b.oneKey[:0]
	for _, f := range fields {
		b.Keys = append(b.Keys, Key{Field: f})
	}
	if b.DropOmitted(); len(b.Keys) == 0 && b.SplitByTable == nil {
		return nil
	}
	if err := b.readRows(); err != nil {
		return err
	}
	b.dropRepeats()
	for i := range b.Keys {
		if b.Keys[i].Generated = b.oneGenerated[:]; i > 0 || len(b.Rows) > 1 {
			b.Keys[i].Generated = make([]bool, len(b.Rows))
		}
	}
	return nil
}

// SelectRows makes b the rows of whole that have these indexes.
func (b *Batch) SelectRows(whole *Batch, indexes []int) {
	b.DB, b.Stmt, b.Model, b.Rows, b.Keys = whole.DB, whole.Stmt, whole.Model, SelectIndexes(whole.Rows, indexes), slices.Clone(whole.Keys)
	for k, key := range b.Keys {
		b.Keys[k].Generated = SelectIndexes(key.Generated, indexes)
	}
}

// VisitTables is SplitByTable for any batch.
func (b *Batch) VisitTables(indexes []int, visit func(indexes []int) error) error {
	if b.SplitByTable == nil {
		return visit(indexes)
	}
	return b.SplitByTable(indexes, visit)
}

// DropOmitted gives up the keys that the statement does not insert. Hooks can change which.
func (b *Batch) DropOmitted() {
	if len(b.Stmt.Selects)+len(b.Stmt.Omits) == 0 {
		return
	}
	selected, restricted := b.Stmt.SelectAndOmitColumns(true, false)
	kept := b.Keys[:0]
	for _, key := range b.Keys {
		if isSelected, listed := selected[key.Schema.DBName]; isSelected || !listed && (!restricted || !key.IsManual) {
			key.Unselected = restricted && !listed
			kept = append(kept, key)
		} else {
			b.clear(key)
		}
	}
	b.Keys = kept
}

// Value returns the key of row i.
func (b *Batch) Value(i int, key Key) reflect.Value { return b.Rows[i].Get(b.Stmt.Context, key.Schema) }

// Argument returns a field of row i as the INSERT passes it to the driver.
func (b *Batch) Argument(i int, f *schema.Field) any { return b.Rows[i].argument(b.Stmt.Context, f) }

// Generated returns the keys that idgen made, as arguments.
func (b *Batch) Generated(key Key) (arguments []any) {
	for i, generated := range key.Generated {
		if generated {
			arguments = append(arguments, b.Argument(i, key.Schema))
		}
	}
	return arguments
}

// Replace changes the key of row i, unless it is the caller's. The invalid value empties it.
func (b *Batch) Replace(i int, key Key, value reflect.Value) {
	if key.Generated[i] {
		b.Rows[i].Set(b.Stmt.Context, key.Schema, value)
	}
}

// Clear empties the keys that idgen made.
func (b *Batch) Clear() {
	for _, key := range b.Keys {
		b.clear(key)
	}
}

func (b *Batch) clear(key Key) {
	for i := range key.Generated {
		b.Replace(i, key, reflect.Value{})
	}
}
