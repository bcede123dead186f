// Package field fills one tagged field. It has two generators: 128-bit ids (ids.go), and integer keys
// from counters (counter.go). A field without a scope or a period is the case of a single counter:
//
//	rows -> counter of each row (series.go) -> lower bounds (bounds.go) -> reservation -> text -> setter
//
// Gapless numbers take the same steps under a lock in the rows' transaction (lock.go).
package field

import (
	"database/sql/driver"
	"reflect"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/format"
)

// Phase says when a create fills a field.
type Phase int

// The phases.
const (
	BeforeBegin  Phase = iota // the key depends on nothing
	AfterHooks                // it depends on another field or on the date
	BeforeInsert              // it locks a counter until the transaction ends
)

// Field says how a tagged field is filled.
type Field struct {
	// Name is "Model.Field", for messages.
	Name string
	// Schema is GORM's description of the field.
	Schema *schema.Field
	// Input and At are the fields that the options shard or from, and at name. Each may be nil.
	Input, At *schema.Field
	Scope     format.Scope
	Phase     Phase
	// Generator is nil in the phase BeforeInsert, whose keys come from LockCounters.
	Generator Generator
	// Counter is set if the keys are integers, in whatever text.
	Counter *Counter

	// IsManual says that a create leaves the field empty, and that only AssignKeys fills it.
	IsManual bool
	// Derived says that equal inputs give equal keys, so a conflict with its own row is no collision.
	Derived bool
	// Random says that no other writer can have used the key.
	Random bool
	// Sample is what the driver receives for a typical key, or nil if that is not known.
	Sample driver.Value
	// Binary is set if the field holds a 128-bit id as bytes.
	Binary *BinaryID

	// applyLimits makes the field give no key that a column cannot hold.
	applyLimits func(catalog.Limits) error
}

// Generator makes the keys of a field.
type Generator interface {
	// GenerateKeys writes a new key into the Cell of each row. If Target.CanDefer is set, it may only
	// send the request, and return the function that does the rest.
	GenerateKeys(target *Target, rows []Row) (finish func() error, err error)
}

// Row is what a generator needs of one row.
type Row struct {
	// Cell is where the key goes. It is invalid if the row has one, which is then in Preset.
	Cell reflect.Value
	// Input is the value of Field.Input or of Field.Scope's only field, or else a format.ScopeValue.
	Input  driver.Value
	At     time.Time
	Preset *Preset
}

// Preset is a key that a row has already.
type Preset struct {
	Value driver.Value
	// PrimaryKey and CreatedAt tell rows with one number apart. They are zero if unknown.
	PrimaryKey string
	CreatedAt  time.Time
}

// Inputs returns the other fields that the key depends on.
func (f *Field) Inputs() []*schema.Field {
	return slices.DeleteFunc(append([]*schema.Field{f.Input, f.At}, f.Scope.Fields...), func(input *schema.Field) bool { return input == nil })
}

// ListRowInputs returns the fields of which Row.Input is made.
func (f *Field) ListRowInputs() []*schema.Field {
	if f.Input != nil {
		return []*schema.Field{f.Input}
	}
	return f.Scope.Fields
}

// Repeats reports whether the field can have one value in several rows, by design.
func (f *Field) Repeats() bool { return f.Counter != nil && f.Counter.repeats }

// IsGapless reports whether the field counts in the transaction of its row.
func (f *Field) IsGapless() bool { return f.Phase == BeforeInsert }

// IsRevocable reports whether a rollback of the transaction of stmt frees the field's keys for other
// processes. Besides gapless numbers, that holds where the store is the SQLite database being written.
// There it also includes keys with an input, which may be a parent's key that the retry renews.
func (f *Field) IsRevocable(stmt *gorm.DB) bool {
	if (f.Input != nil || len(f.Scope.Fields) > 0) && dialect.Named(stmt.Name()) == dialect.SQLite {
		return true
	}
	if f.Counter == nil {
		return false
	}
	join := f.Counter.store.backend.JoinTransaction
	return f.IsGapless() || join != nil && join(stmt) != nil
}

// CanScan reports whether database/sql can read a column into the Go field.
func (f *Field) CanScan(column catalog.Column) bool {
	switch {
	case f.Binary == nil:
		return true
	case column.IsUUID():
		return f.Binary.ScansUUIDText
	}
	return f.Binary.ScansOwnValue
}

// newSample returns the value of Field.Sample.
func newSample[K any](f *schema.Field, set setter[K], key K) driver.Value {
	cell := reflect.New(f.FieldType).Elem()
	_, convertsInSQL := reflect.TypeAssert[gorm.Valuer](cell)
	if f.Serializer != nil || convertsInSQL || set(cell, key) != nil {
		return nil
	}
	sample, _ := format.GetDriverValue(cell) // a value that no driver takes fails in the INSERT
	return sample
}
