package format

import (
	"database/sql/driver"
	"math"
	"reflect"
	"strconv"
	"time"
)

// GetDriverValue returns v as a driver would get it, except that an unsigned integer stays one.
func GetDriverValue(v reflect.Value) (driver.Value, error) {
	if !v.IsValid() {
		return nil, nil
	}
	if v.Type() == reflect.TypeFor[int64]() { // the usual case, without the converter
		return v.Int(), nil
	}
	if _, isValuer := reflect.TypeAssert[driver.Valuer](v); !isValuer && reflect.Indirect(v).CanUint() {
		return reflect.Indirect(v).Uint(), nil
	}
	return driver.DefaultParameterConverter.ConvertValue(v.Interface())
}

// GetTime returns the time in a value. It is zero if there is none.
func GetTime(v reflect.Value) (t time.Time) {
	if plain := reflect.Indirect(v); plain.IsValid() && plain.CanConvert(reflect.TypeFor[time.Time]()) {
		t, _ = reflect.TypeAssert[time.Time](plain.Convert(reflect.TypeFor[time.Time]()))
		return t
	}
	value, _ := GetDriverValue(v)
	t, _ = value.(time.Time)
	return t
}

// GetText returns the text of an integer, a string or bytes.
func GetText(value driver.Value) (text string, isValid bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case ScopeValue:
		return v.Text, true
	case []byte:
		return string(v), v != nil
	case int64:
		return strconv.FormatInt(v, 10), true
	case uint64:
		return strconv.FormatUint(v, 10), true
	case float64: // as in a map from JSON
		return strconv.FormatFloat(v, 'f', -1, 64), v == math.Trunc(v)
	}
	return "", false
}
