package field

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/uuidgen"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	minNanoIDBits     = 60
	collisionFreeBits = 96 // from here up, collisions are negligible
)

// nanoIDs is the generator of random text.
type nanoIDs struct {
	format *uuidgen.NanoID
	// generateSeed yields random keys with no version or timestamp.
	generateSeed func(count int, yield func(int, uuidgen.Key)) error
	set          setter[string]
	canCollide   bool
}

// NewNanoID returns a field of random text. generateSeed must yield keys of version uuidgen.Raw.
func NewNanoID(f *schema.Field, format *uuidgen.NanoID, generateSeed func(count int, yield func(int, uuidgen.Key)) error) (*Field, error) {
	if bits := format.CountBits(); bits < minNanoIDBits {
		return nil, fmt.Errorf("size=%d gives %d random bits, and the minimum is %d (increase size)", format.Size, int(bits), minNanoIDBits)
	}
	if !holdsText(f) {
		return nil, fmt.Errorf("a Nano ID needs a string field, not %v", f.FieldType)
	}
	sample := format.Prefix + strings.Repeat("x", format.Size) // not hex, which a uuid column would accept and reformat
	set, err := newTextSetter(f.FieldType, sample)
	if err != nil {
		return nil, err
	}
	// The column's collation is not known yet, so assume that it ignores case.
	canCollide := format.CountFoldedBits() < collisionFreeBits
	return &Field{
		Generator:   nanoIDs{format, generateSeed, set, canCollide},
		Random:      !canCollide,
		Sample:      newSample(f, set, sample),
		applyLimits: newLengthCheck(f, len(sample), "a Nano ID"),
	}, nil
}

func (g nanoIDs) GenerateKeys(_ *Target, rows []Row) (func() error, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	var seed [32]byte
	if err := g.generateSeed(2, func(i int, key uuidgen.Key) { key.Append(seed[16*i : 16*i]) }); err != nil {
		return nil, err
	}
	// The lookup before an upsert cannot find a collision between two rows of the statement.
	used := map[string]bool{}
	for id := range g.format.Generate(rand.NewChaCha8(seed), len(rows)) {
		if g.canCollide {
			folded := strings.ToLower(id)
			if used[folded] {
				continue
			}
			used[folded] = true
		}
		if err := g.set(rows[0].Cell, id); err != nil {
			return nil, err
		}
		rows = rows[1:]
		if len(rows) == 0 {
			break
		}
	}
	return nil, nil
}

// IsShortID reports whether the field has random text that can collide, if only by a difference in case.
func (f *Field) IsShortID() bool {
	g, isNanoID := f.Generator.(nanoIDs)
	return isNanoID && g.canCollide
}

// checkUniqueIndex refuses a Nano ID under collisionFreeBits if the table would store a duplicate.
// The model's tags decide only if the database does not describe the table.
func (f *Field) checkUniqueIndex(layout *catalog.Layout) error {
	g, isNanoID := f.Generator.(nanoIDs)
	if !isNanoID || g.format.CountBits() >= collisionFreeBits {
		return nil
	}
	// Without listed indexes, a column whose type is known means that the table has none.
	hasNoIndexes := !layout.Listed && layout.Column(f.Schema).HoldsText(false)
	if !hasNoIndexes && catalog.IsUniqueByItself(f.Schema, layout.Indexes) {
		return nil
	}
	return strategies.TagError{Err: fmt.Errorf(`size=%d gives %d random bits, and under %d the column needs a unique index of its own (add gorm:"uniqueIndex" and migrate, or increase size)`,
		g.format.Size, int(g.format.CountBits()), collisionFreeBits)}
}
