package statement

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"time"

	"gorm.io/gorm/schema"
)

// Row is one struct or one map of a destination.
type Row struct{ value reflect.Value }

// NewRow returns the row of a struct or a map.
func NewRow(value reflect.Value) Row { return Row{value} }

// IsMap reports whether the row is a map[string]any.
func (r Row) IsMap() bool { return r.value.Kind() == reflect.Map }

// Value returns the struct or the map.
func (r Row) Value() reflect.Value { return r.value }

func (r Row) columns() map[string]any {
	columns, _ := reflect.TypeAssert[map[string]any](r.value)
	return columns
}

// Get returns the row's value of a field. It is invalid if the row has none.
func (r Row) Get(ctx context.Context, f *schema.Field) reflect.Value {
	if r.value.CanAddr() && !r.IsMap() {
		return f.ReflectValueOf(ctx, r.value)
	}
	if !r.IsMap() {
		// From a copy, because GORM fills in the embedded pointers that it passes.
		copied := reflect.New(r.value.Type()).Elem()
		copied.Set(r.value)
		return reflect.ValueOf(f.ReflectValueOf(ctx, copied).Interface())
	}
	var found reflect.Value
	for name, value := range r.columns() {
		if f.Schema.LookUpField(name) == f && IsEmpty(found) {
			found = reflect.ValueOf(value)
		}
	}
	return found
}

// HasPrimaryKey reports whether some part of the row's primary key is set.
func (r Row) HasPrimaryKey(ctx context.Context, model *schema.Schema) bool {
	return slices.ContainsFunc(model.PrimaryFields, func(f *schema.Field) bool { return !IsEmpty(r.Get(ctx, f)) })
}

// FormatPrimaryKey returns text that is equal for rows whose primary keys are stored alike.
func (r Row) FormatPrimaryKey(ctx context.Context, model *schema.Schema) (text string) {
	for _, f := range model.PrimaryFields {
		text += strconv.Quote(Identity(r.Get(ctx, f)))
	}
	return text
}

// Set gives a field a value of its own type. The invalid value empties it.
func (r Row) Set(ctx context.Context, f *schema.Field, value reflect.Value) {
	if !r.IsMap() {
		if !value.IsValid() {
			value = reflect.Zero(f.FieldType)
		}
		f.ReflectValueOf(ctx, r.value).Set(value)
		return
	}
	// Under the caller's own spelling, and only once: GORM would list the column twice.
	spelling := f.DBName
	for name := range r.columns() {
		if f.Schema.LookUpField(name) == f {
			spelling = name
			delete(r.columns(), name)
		}
	}
	if value = reflect.Indirect(value); value.IsValid() {
		r.columns()[spelling] = value.Interface()
	}
}

// SetTime gives a time to a field of a struct.
func (r Row) SetTime(ctx context.Context, f *schema.Field, value time.Time) error {
	if !r.value.CanAddr() {
		return nil
	}
	return f.Set(ctx, r.value, value)
}

// serializes reports whether GORM converts the field on its way to the table. In maps it does not.
func (r Row) serializes(f *schema.Field) bool { return f.Serializer != nil && !r.IsMap() }

func (r Row) argument(ctx context.Context, f *schema.Field) any {
	if r.serializes(f) {
		valuer, _ := f.ValueOf(ctx, r.value)
		return valuer
	}
	if value := r.Get(ctx, f); value.IsValid() {
		return value.Interface()
	}
	return nil
}

// Address is the same for rows that are one and the same struct or map.
func (r Row) Address() uintptr {
	if r.IsMap() {
		return r.value.Pointer()
	}
	return r.value.Addr().Pointer()
}

// VisitStructs visits the structs of type t that v is, points to or lists.
func VisitStructs(v reflect.Value, t reflect.Type, visit func(reflect.Value)) {
	switch v.Kind() {
	case reflect.Pointer:
		VisitStructs(v.Elem(), t, visit)
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			VisitStructs(v.Index(i), t, visit)
		}
	case reflect.Struct:
		if v.Type() == t {
			visit(v)
		}
	}
}

// SelectIndexes returns the elements with these indexes.
func SelectIndexes[T any](elements []T, indexes []int) []T {
	selected := make([]T, len(indexes))
	for position, i := range indexes {
		selected[position] = elements[i]
	}
	return selected
}
