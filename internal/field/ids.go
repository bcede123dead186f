package field

import (
	"cmp"
	"fmt"

	"github.com/google/uuid"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

// randomIDs is the generator of 128-bit ids that hold time or random bits.
type randomIDs struct {
	generate func(count int, yield func(int, uuidgen.Key)) error
	set      setter[uuidgen.Key]
}

// NewRandomID returns a field whose ids come from generate.
func NewRandomID(f *schema.Field, encoding format.Encoding, generate func(count int, yield func(int, uuidgen.Key)) error) (*Field, error) {
	field, set, err := newIDField(f, encoding)
	if err != nil {
		return nil, err
	}
	field.Random, field.Generator = true, randomIDs{generate, set}
	return field, nil
}

func (g randomIDs) GenerateKeys(_ *Target, rows []Row) (func() error, error) {
	var setErr error
	err := g.generate(len(rows), func(i int, id uuidgen.Key) { setErr = cmp.Or(setErr, g.set(rows[i].Cell, id)) })
	return nil, cmp.Or(err, setErr)
}

// hashedIDs is the generator of ids that are a hash of another field.
type hashedIDs struct {
	input *schema.Field
	hash  func(name []byte) (uuid.UUID, error)
	set   setter[uuidgen.Key]
}

// NewHashedID returns a field whose id is the hash of the field named from.
func NewHashedID(f *schema.Field, encoding format.Encoding, from string, hash func(name []byte) (uuid.UUID, error)) (*Field, error) {
	field, set, err := newIDField(f, encoding)
	if err != nil {
		return nil, err
	}
	input, err := findInput(f, "from", from)
	if err != nil {
		return nil, err
	}
	// Other types have no text that is sure to stay the same.
	if !holdsInteger(input) && !holdsText(input) && !holdsBytes(input) {
		return nil, fmt.Errorf("from=%s is a %v, not text, bytes or an integer", input.Name, input.FieldType)
	}
	field.Input, field.Derived, field.Phase, field.Generator = input, true, AfterHooks, hashedIDs{input, hash, set}
	return field, nil
}

func (g hashedIDs) GenerateKeys(_ *Target, rows []Row) (func() error, error) {
	for _, row := range rows {
		name, err := getHashedName(g.input, row.Input)
		if err != nil {
			return nil, err
		}
		id, err := g.hash(name)
		if err != nil {
			return nil, err
		}
		if err := g.set(row.Cell, uuidgen.KeyOf(id)); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func newIDField(f *schema.Field, encoding format.Encoding) (*Field, setter[uuidgen.Key], error) {
	if encoding.TextOnly && !holdsText(f) {
		return nil, nil, fmt.Errorf("%s needs a string field, not %v", encoding.Name, f.FieldType)
	}
	set, err := newIDSetter(f.FieldType, encoding.Name, encoding.Text)
	if err != nil {
		return nil, nil, err
	}
	field := &Field{Sample: newSample(f, set, uuidgen.KeyOf(uuid.Max))}
	field.applyLimits = newLengthCheck(f, len(encoding.Text(uuidgen.Key{})), encoding.Name)
	if !holdsText(f) && f.Serializer == nil {
		field.Binary = newBinaryID(f, set, field.Sample)
	}
	return field, set, nil
}

// newLengthCheck returns Field.applyLimits for ids whose text has a fixed length. idName names them in errors.
func newLengthCheck(f *schema.Field, length int, idName string) func(catalog.Limits) error {
	return func(limits catalog.Limits) error {
		if holdsText(f) && limits.Size > 0 && limits.Size < length {
			return fmt.Errorf("a column of size %d cannot hold the %d characters of %s (widen it)", limits.Size, length, idName)
		}
		return nil
	}
}
