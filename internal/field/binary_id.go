package field

import (
	"database/sql"
	"database/sql/driver"
	"reflect"

	"github.com/google/uuid"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

// BinaryID reads a 128-bit id back into a field that holds it as bytes. A uuid column returns text,
// which not every such type scans, and some types have no Scan method at all.
type BinaryID struct {
	// ScansOwnValue and ScansUUIDText say what database/sql can scan into the field without loss.
	ScansOwnValue, ScansUUIDText bool

	fieldType, indirectType reflect.Type
	set                     setter[uuidgen.Key]
}

func newBinaryID(f *schema.Field, set setter[uuidgen.Key], sample driver.Value) *BinaryID {
	scans := func(value driver.Value) bool {
		scanner, isScanner := reflect.TypeAssert[sql.Scanner](reflect.New(f.IndirectFieldType))
		return isScanner && scanner.Scan(value) == nil
	}
	return &BinaryID{
		ScansOwnValue: sample == nil || f.IndirectFieldType.Kind() == reflect.Slice || scans(sample),
		ScansUUIDText: scans(uuid.Max.String()),
		fieldType:     f.FieldType,
		indirectType:  f.IndirectFieldType,
		set:           set,
	}
}

// Decode converts 16 bytes or the text of a UUID to a value of the field. NULL is the invalid value.
func (b *BinaryID) Decode(stored []byte) (reflect.Value, error) {
	if stored == nil {
		return reflect.Value{}, nil
	}
	value := reflect.New(b.fieldType).Elem()
	id, err := uuid.ParseBytes(stored)
	if err == nil {
		return value, b.set(value, uuidgen.KeyOf(id))
	}
	// A type's own Scan may reverse a conversion that its Value makes.
	target := reflect.New(b.indirectType)
	if scanner, isScanner := reflect.TypeAssert[sql.Scanner](target); isScanner {
		if b.fieldType != b.indirectType {
			return target, scanner.Scan(stored)
		}
		return target.Elem(), scanner.Scan(stored)
	}
	if b.fieldType.Kind() == reflect.Slice {
		value.SetBytes(stored)
		return value, nil
	}
	if id, err = uuid.FromBytes(stored); err != nil {
		return value, err
	}
	return value, b.set(value, uuidgen.KeyOf(id))
}
