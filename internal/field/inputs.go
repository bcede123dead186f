package field

import (
	"database/sql/driver"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"
)

// findInput returns the field that an option names, by its Go name or its column, in any case.
func findInput(of *schema.Field, option, name string) (*schema.Field, error) {
	input := of.Schema.LookUpField(name)
	if i := slices.IndexFunc(of.Schema.Fields, func(f *schema.Field) bool {
		return strings.EqualFold(f.Name, name) || strings.EqualFold(f.DBName, name)
	}); input == nil && i >= 0 {
		input = of.Schema.Fields[i]
	}
	if input == nil || input == of {
		return nil, fmt.Errorf("%s=%s does not name another field of the model", option, name)
	}
	return input, nil
}

func holdsInteger(f *schema.Field) bool {
	zero := reflect.Zero(findCoreType(f.FieldType))
	return zero.CanInt() || zero.CanUint()
}

func holdsText(f *schema.Field) bool { return findCoreType(f.FieldType).Kind() == reflect.String }

func holdsBytes(f *schema.Field) bool {
	core := findCoreType(f.FieldType)
	return (core.Kind() == reflect.Slice || core.Kind() == reflect.Array) && core.Elem().Kind() == reflect.Uint8
}

// computeShard returns the shard of a row whose shard field holds input. Text is routed as in
// gorm.io/sharding: a decimal number counts as that number, and any other text as its CRC-32.
func computeShard(f *schema.Field, input driver.Value, shards int64) (int64, error) {
	value := reflect.ValueOf(input)
	if value.Kind() == reflect.String {
		number, err := strconv.ParseInt(value.String(), 10, 64)
		if err != nil {
			number = int64(crc32.ChecksumIEEE([]byte(value.String())))
		}
		value = reflect.ValueOf(number)
	}
	switch {
	case value.CanUint():
		return int64(value.Uint() % uint64(shards)), nil
	case value.CanInt() && value.Int() >= 0:
		return value.Int() % shards, nil
	}
	return 0, fmt.Errorf("%w: the shard field %s is %#v, not an integer from 0 up or text", gorm.ErrInvalidData, f.Name, input)
}

// getHashedName returns the bytes that a name-based UUID hashes.
func getHashedName(f *schema.Field, input driver.Value) ([]byte, error) {
	name, isBytes := input.([]byte)
	isEmpty := input == nil || reflect.ValueOf(input).IsZero()
	if !isBytes && !isEmpty && input != uuid.Nil.String() {
		name = fmt.Append(nil, input)
	}
	if len(name) == 0 {
		return nil, fmt.Errorf("%w: %s is empty, so there is nothing to hash", gorm.ErrInvalidData, f.Name)
	}
	return name, nil
}

// NormalizeInput converts text in a map to the integer that the column of f stores for it.
func NormalizeInput(f *schema.Field, value driver.Value) (driver.Value, error) {
	text, isText := value.(string)
	if !isText || !holdsInteger(f) || f.IndirectFieldType.Implements(reflect.TypeFor[driver.Valuer]()) {
		return value, nil
	}
	if number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
		return number, nil
	}
	if number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64); err == nil {
		return number, nil
	}
	return nil, fmt.Errorf("%w: %q is not an integer", gorm.ErrInvalidData, text)
}
