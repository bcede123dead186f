package statement

import (
	"database/sql"
	"fmt"
	"reflect"
	"strconv"

	"github.com/gorm-idgen/idgen/internal/format"
)

// IsEmpty reports whether a key is missing: zero, NULL, or a pointer or wrapper around one of those.
func IsEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Invalid:
		return true
	case reflect.Int64:
		return v.Int() == 0
	case reflect.Pointer:
		return IsEmpty(v.Elem())
	case reflect.Slice, reflect.String:
		return v.Len() == 0
	case reflect.Struct:
		if !v.IsZero() {
			value, err := format.GetDriverValue(v)
			return err == nil && (value == nil || reflect.TypeOf(value).Kind() != reflect.Struct && IsEmpty(reflect.ValueOf(value)))
		}
	}
	return v.IsZero()
}

// Identity is equal for values of one field that are stored alike.
func Identity(v reflect.Value) string {
	value, _ := format.GetDriverValue(v) // a value that no driver takes fails in the INSERT
	switch value := value.(type) {
	case string:
		return value
	case int64:
		return strconv.FormatInt(value, 10)
	}
	return fmt.Sprint(value)
}

// Scan reads the current row of a result: its first columns into before, and the others as values
// of keys. NULL is the invalid value.
func (b *Batch) Scan(result *sql.Rows, keys []Key, before ...any) ([]reflect.Value, error) {
	cells := before
	for _, key := range keys {
		switch {
		case b.Rows[0].serializes(key.Schema):
			cells = append(cells, key.Schema.NewValuePool.Get())
		case key.needsDecoding():
			cells = append(cells, new([]byte))
		default:
			cells = append(cells, reflect.New(reflect.PointerTo(key.Schema.FieldType)).Interface())
		}
	}
	if err := result.Scan(cells...); err != nil {
		return nil, err
	}
	values := make([]reflect.Value, len(keys))
	for k, key := range keys {
		cell := cells[len(before)+k]
		if stored, isBytes := cell.(*[]byte); isBytes {
			var err error
			if values[k], err = key.Binary.Decode(*stored); err != nil {
				return nil, err
			}
			continue
		}
		if !b.Rows[0].serializes(key.Schema) {
			values[k] = reflect.ValueOf(cell).Elem().Elem()
			continue
		}
		model := reflect.New(b.Model.ModelType).Elem()
		if err := key.Schema.Set(b.Stmt.Context, model, cell); err != nil {
			return nil, err
		}
		values[k] = key.Schema.ReflectValueOf(b.Stmt.Context, model)
	}
	return values, nil
}

// needsDecoding reports whether some column type cannot be scanned into the key's field directly.
func (k Key) needsDecoding() bool {
	return k.Binary != nil && (!k.Binary.ScansUUIDText || !k.Binary.ScansOwnValue)
}
