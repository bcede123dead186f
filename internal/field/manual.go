package field

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/strategies"
)

// IsNullable reports whether the empty field can be stored as NULL.
func (f *Field) IsNullable() bool {
	kind := f.Schema.FieldType.Kind()
	holdsNull := kind == reflect.Pointer || kind == reflect.Struct || kind == reflect.Slice || strings.EqualFold(f.Schema.DefaultValue, "null")
	return holdsNull && !f.Schema.NotNull
}

// checkManual refuses a field with assign=manual of which only one row could be empty.
func checkManual(f *Field, indexes []catalog.Index) error {
	// A partial index may leave the empty rows out.
	isUnique := slices.ContainsFunc(indexes, func(x catalog.Index) bool { return x.Unique && !x.Partial && x.Position(f.Schema) >= 0 })
	switch {
	case !f.IsManual:
		return nil
	case f.Schema.PrimaryKey:
		return strategies.TagError{Err: errors.New("assign=manual cannot be on a primary key, by which AssignKeys finds the row")}
	case isUnique && !f.IsNullable():
		return strategies.TagError{Err: errors.New("with assign=manual a field in a unique index must be nullable, or two rows without a key would collide (use a pointer or an sql.Null type, without not null)")}
	}
	return nil
}

// HasSameInputs reports whether two rows use the same counter, shard or hashed name.
func (f *Field) HasSameInputs(target *Target, a, b Row) (bool, error) {
	if f.Counter != nil {
		scheme := f.Counter.Scheme
		if scheme.TruncateToPeriod(scheme.GetDate(a.At)) != scheme.TruncateToPeriod(scheme.GetDate(b.At)) {
			return false, nil
		}
	}
	textA, _ := format.GetText(a.Input)
	textB, _ := format.GetText(b.Input)
	if textA == textB {
		return true, nil
	}
	collation := target.findCollation(f)
	if collation == nil {
		return false, nil
	}
	sortKeys, err := collation.ComputeSortKeys([]string{textA, textB})
	return err == nil && sortKeys[0] == sortKeys[1], err
}
