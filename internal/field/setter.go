package field

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

// A setter writes a key into a field. GORM's own would truncate integers, turn them into runes, and allocate.
type setter[K any] func(field reflect.Value, key K) error

// newIntegerSetter returns the setter of integer keys for a type, and the largest key that the type holds.
// A text field gets the key's text.
func newIntegerSetter(t reflect.Type, text func(int64) string) (set setter[int64], last int64, err error) {
	core := findCoreType(t)
	value := func(key int64) driver.Value { return key }
	switch zero := reflect.Zero(core); {
	case core.Kind() == reflect.String:
		last, value = math.MaxInt64, func(key int64) driver.Value { return text(key) }
		set = func(f reflect.Value, key int64) error { f.SetString(text(key)); return nil }
	case zero.CanInt():
		last = math.MaxInt64 >> (64 - core.Bits())
		set = func(f reflect.Value, key int64) error { f.SetInt(key); return nil }
	case zero.CanUint():
		last = math.MaxInt64 >> max(63-core.Bits(), 0)
		set = func(f reflect.Value, key int64) error { f.SetUint(uint64(key)); return nil }
	default:
		return nil, 0, fmt.Errorf("%v cannot hold an integer key (use an integer or a string)", t)
	}
	set, err = wrapSetter(t, set, 1, value)
	return set, last, err
}

// newIDSetter returns the setter of 128-bit ids for a type. A text field gets the id's text, and any other
// its 16 bytes. what names the kind of id in errors.
func newIDSetter(t reflect.Type, what string, text func(uuidgen.Key) string) (set setter[uuidgen.Key], err error) {
	core := findCoreType(t)
	asText := func(key uuidgen.Key) driver.Value { return text(key) }
	asBytes := func(key uuidgen.Key) driver.Value { return key.Append(nil) }
	switch {
	case core.Kind() == reflect.String:
		return wrapSetter(t, func(f reflect.Value, key uuidgen.Key) error { f.SetString(text(key)); return nil }, uuidgen.Key{}, asText)
	case core.Kind() == reflect.Slice && core.Elem().Kind() == reflect.Uint8:
		return wrapSetter(t, func(f reflect.Value, key uuidgen.Key) error { f.SetBytes(key.Append(nil)); return nil }, uuidgen.Key{}, asBytes)
	case core.Kind() != reflect.Array || core.Elem().Kind() != reflect.Uint8 || core.Len() != 16:
		return nil, fmt.Errorf("%v cannot hold %s (use a string, []byte or a 16-byte type such as uuid.UUID)", t, what)
	case !t.Implements(reflect.TypeFor[driver.Valuer]()):
		return nil, fmt.Errorf("drivers do not accept %v, which has no Value method (use a string, []byte, ulid.ULID or the UUID of github.com/google/uuid)", t)
	}
	// Some wrappers of 16 bytes scan only the text of a UUID, and others only bytes.
	asUUID := func(key uuidgen.Key) driver.Value { return key.Hex(true) }
	set = func(f reflect.Value, key uuidgen.Key) error { key.Append(f.Bytes()[:0]); return nil }
	if set, err := wrapSetter(t, set, uuidgen.Key{}, asUUID); err == nil {
		return set, nil
	}
	return wrapSetter(t, set, uuidgen.Key{}, asBytes)
}

// newTextSetter returns the setter of text such as sample, for a type whose core is a string.
func newTextSetter(t reflect.Type, sample string) (setter[string], error) {
	set := func(f reflect.Value, text string) error {
		f.SetString(text)
		return nil
	}
	return wrapSetter(t, set, sample, func(text string) driver.Value { return text })
}

// findCoreType returns the type that holds the value: what a pointer points to, or the first field of a
// wrapper such as sql.NullInt64.
func findCoreType(t reflect.Type) reflect.Type {
	for range 8 { // a type can contain a pointer to itself
		switch {
		case t.Kind() == reflect.Pointer:
			t = t.Elem()
		case t.Kind() == reflect.Struct && t.NumField() > 0 && reflect.PointerTo(t).Implements(reflect.TypeFor[sql.Scanner]()):
			t = t.Field(0).Type
		}
	}
	return t
}

// wrapSetter extends a setter of t's core to t itself. A wrapper gets the key through its Scan method,
// which is tried on sample first.
func wrapSetter[K any](t reflect.Type, set setter[K], sample K, value func(K) driver.Value) (setter[K], error) {
	switch t.Kind() {
	case reflect.Pointer:
		inner, err := wrapSetter(t.Elem(), set, sample, value)
		return func(f reflect.Value, key K) error {
			// A new value, since several rows may point to one zero.
			f.Set(reflect.New(t.Elem()))
			return inner(f.Elem(), key)
		}, err
	case reflect.Struct:
		scan := func(f reflect.Value, key K) error {
			scanner, _ := reflect.TypeAssert[sql.Scanner](f.Addr())
			return scanner.Scan(value(key))
		}
		if err := scan(reflect.New(t).Elem(), sample); err != nil {
			return nil, errors.Join(fmt.Errorf("%v does not scan such a key", t), err)
		}
		return scan, nil
	}
	return set, nil
}
