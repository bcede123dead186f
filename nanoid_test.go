package idgen_test

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/idgentest"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestNanoIDsThroughEveryCreatePath(t *testing.T) {
	t.Parallel()
	type Card struct {
		ID         string `gorm:"size:12" idgen:"nanoid,size=12,alphabet=base32"`
		CustomerID string `gorm:"size:21"`
	}
	type Customer struct {
		ID       string         `gorm:"size:21" idgen:"nanoid"`
		Public   string         `gorm:"size:18;uniqueIndex" idgen:"nanoid,prefix=cus,size=14,alphabet=base58"`
		Wrapped  sql.NullString `idgen:"nanoid,size=255"`
		Manual   *string        `gorm:"size:10;unique" idgen:"nanoid,size=10,assign=manual"`
		Backfill string         `idgen:"nanoid"`
		Email    string         `gorm:"size:20;unique"`
		Cards    []Card
	}
	onAll(t, func(t *testing.T, db *gorm.DB, _ *idgen.Plugin) {
		require.NoError(t, db.AutoMigrate(&Customer{}, &Card{}))
		rows := make([]Customer, 200)
		for i := range rows {
			rows[i] = Customer{Email: fmt.Sprintf("%03d", i), Cards: make([]Card, 1)}
		}
		require.NoError(t, db.Create(&rows[0]).Error)
		require.NoError(t, gorm.G[Customer](db).Create(t.Context(), &rows[1]))
		require.NoError(t, db.FirstOrCreate(&rows[2], "email = ?", rows[2].Email).Error)
		require.NoError(t, db.CreateInBatches(rows[3:100], 30).Error)
		require.NoError(t, db.Save(rows[100:]).Error)
		require.Nil(t, rows[0].Manual)

		require.NoError(t, db.Exec("UPDATE customers SET backfill = NULL").Error)
		for i := range rows {
			rows[i].Backfill = ""
		}
		require.NoError(t, errors.Join(idgen.AssignKeys(db, rows), idgen.AssignKeys(db, rows, "Backfill")))
		var stored []Customer
		require.NoError(t, db.Preload("Cards").Order("email").Find(&stored).Error)
		require.Equal(t, rows, stored)
		for _, row := range rows {
			require.Regexp(t, `^[\w-]{21} cus_\w{14} [\w-]{255} [\w-]{10} [\w-]{21} \w{12}$`,
				strings.Join([]string{row.ID, row.Public, row.Wrapped.String, *row.Manual, row.Backfill, row.Cards[0].ID}, " "))
		}

		for _, conflict := range []clause.OnConflict{{DoNothing: true}, {Columns: []clause.Column{{Name: "email"}}, UpdateAll: true}} {
			existing := Customer{Email: "007"}
			require.NoError(t, db.Clauses(conflict).Create(&existing).Error)
			require.Equal(t, []string{rows[7].ID, rows[7].Public}, []string{existing.ID, existing.Public})
		}
		asMap := map[string]any{"email": "map"}
		require.NoError(t, db.Model(&Customer{}).Create(asMap).Error)
		require.NoError(t, db.Take(&Customer{}, "id = ? AND public = ?", asMap["id"], asMap["public"]).Error)
	})
}

// newTaggedRows returns a slice of structs whose field Code has a type and a tag.
func newTaggedRows(fieldType reflect.Type, tag string, count int) reflect.Value {
	model := reflect.StructOf([]reflect.StructField{{Name: "Code", Type: fieldType, Tag: reflect.StructTag(fmt.Sprintf("idgen:%q", tag))}})
	return reflect.MakeSlice(reflect.SliceOf(model), count, count)
}

func openWithTestPlugin(t *testing.T, database testenv.Database) (*gorm.DB, *idgen.Plugin) {
	db, ids := database.Open(t), idgentest.New(t)
	require.NoError(t, db.Use(ids))
	return db, ids
}

func TestNanoIDCharactersAreUniform(t *testing.T) {
	t.Parallel()
	const digits, upper, lower = "0123456789", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz"
	const rowCount, size = 4000, 25
	for option, expected := range map[string]string{
		"":                "-" + digits + upper + "_" + lower,
		"alphabet=base62": digits + upper + lower,
		"alphabet=Base58": strings.NewReplacer("0", "", "O", "", "I", "", "l", "").Replace(digits + upper + lower),
		"alphabet=base36": digits + lower,
		"alphabet=base32": strings.NewReplacer("I", "", "L", "", "O", "", "U", "").Replace(digits + upper),
		"alphabet=hex":    digits + "abcdef",
	} {
		db, _ := openWithTestPlugin(t, testenv.NewDatabase(t, testenv.SQLite))
		rows := newTaggedRows(reflect.TypeFor[string](), fmt.Sprintf("nanoid,size=%d,%s", size, option), rowCount)
		require.NoError(t, idgen.Fill(db.Table("codes"), rows.Interface()))
		counts := map[rune]float64{}
		for _, row := range rows.Seq2() {
			for _, character := range row.Field(0).String() {
				counts[character]++
			}
		}
		require.Equal(t, expected, string(slices.Sorted(maps.Keys(counts))))
		mean, chiSquared := rowCount*size/float64(len(expected)), 0.0
		for _, count := range counts {
			chiSquared += (count - mean) * (count - mean) / mean
		}
		// The seed is fixed. Modulo bias gives over 180 for base36, and more for base58 and base62.
		require.Less(t, chiSquared, 2*float64(len(expected)), option)
	}
}

func TestNanoIDTagErrors(t *testing.T) {
	t.Parallel()
	db, _ := openWithTestPlugin(t, testenv.NewDatabase(t, testenv.SQLite))
	validate := func(fieldType reflect.Type, tag string) error {
		return idgen.Validate(db.Table("codes"), newTaggedRows(fieldType, tag, 1).Interface())
	}
	text := reflect.TypeFor[string]()
	for tag, message := range map[string]string{
		"nanoid,size=9":                            "size=9 gives 54 random bits",
		"nanoid,size=10,alphabet=base62":           "size=10 gives 59 random bits",
		"nanoid,size=14,alphabet=hex":              "the minimum is 60",
		"nanoid,size=0":                            "from 1 to 255",
		"nanoid,size=256":                          "from 1 to 255",
		"nanoid,alphabet=abc":                      "alphabet=abc is not",
		"nanoid,prefix=cus_":                       "at each end",
		"nanoid,prefix=é":                          "ASCII",
		"nanoid,prefix=" + strings.Repeat("a", 64): "up to 63",
		"nanoid,step=1":                            "nanoid takes assign, prefix, size, alphabet",
	} {
		err := validate(text, tag)
		require.ErrorIs(t, err, idgen.ErrInvalidTag, tag)
		require.ErrorContains(t, err, message)
	}
	for _, fieldType := range []reflect.Type{reflect.TypeFor[int64](), reflect.TypeFor[[]byte](), reflect.TypeFor[uuid.UUID]()} {
		require.ErrorContains(t, validate(fieldType, "nanoid"), "needs a string field")
	}
	require.NoError(t, validate(text, "nanoid,size=15,alphabet=hex,prefix=sk_live"))
}

func TestNanoIDChecksItsTable(t *testing.T) {
	t.Parallel()
	type Undeclared struct {
		Code string `idgen:"nanoid,size=15"`
	}
	type Declared struct {
		Code string `gorm:"uniqueIndex" idgen:"nanoid,size=15"`
	}
	type Long struct {
		Code string `idgen:"nanoid,size=16"`
	}
	type Hex struct {
		Code string `idgen:"nanoid,size=32,alphabet=hex"`
	}
	onAll(t, func(t *testing.T, db *gorm.DB, _ *idgen.Plugin) {
		execute := func(statement string) { require.NoError(t, db.Exec(statement).Error) }
		requireRefusal := func(table string, row any, message string) {
			err := db.Table(table).Create(row).Error
			require.ErrorIs(t, err, idgen.ErrInvalidTag)
			require.ErrorContains(t, err, message)
		}
		execute("CREATE TABLE codes (tenant int, code varchar(16))")
		require.NoError(t, db.Table("codes").Create(&Long{}).Error)
		for _, index := range []string{"INDEX plain ON codes (code)", "UNIQUE INDEX composite ON codes (code, tenant)", "UNIQUE INDEX single ON codes (code)"} {
			requireRefusal("codes", &Undeclared{}, "needs a unique index")
			requireRefusal("codes", &Declared{}, "needs a unique index")
			execute("CREATE " + index)
		}
		require.NoError(t, db.Table("codes").Create(&Undeclared{}).Error)
		require.NoError(t, db.Table("codes").Create(&Declared{}).Error)

		if db.Name() == "sqlite" { // which enforces no column type
			return
		}
		requireRefusal("codes", &Hex{}, "size 16 cannot hold the 32 characters")
		columnType := map[string]string{"mysql": "binary(40)", "postgres": "uuid"}[db.Name()]
		execute("CREATE TABLE converted (code " + columnType + ")")
		requireRefusal("converted", &Hex{}, "cannot hold a key such as")
	})
}

func TestNanoIDsInUnitTests(t *testing.T) {
	t.Parallel()
	type Link struct {
		ID string `idgen:"nanoid"`
	}
	database := testenv.NewDatabase(t, testenv.SQLite)
	db, ids := openWithTestPlugin(t, database)
	otherDB, _ := openWithTestPlugin(t, database)
	var first, second, repeated Link
	require.NoError(t, errors.Join(idgen.Fill(db, &first), idgen.Fill(db, &second), idgen.Fill(otherDB, &repeated)))
	require.Equal(t, first, repeated)
	require.NotEqual(t, first, second)

	idgentest.Fail(t, ids, errors.New("injected"))
	require.ErrorIs(t, idgen.Fill(db, &Link{}), idgen.ErrUnavailable)
	require.NoError(t, ids.Close())
	require.ErrorIs(t, idgen.Fill(db, &Link{}), idgen.ErrClosed)
}

func TestUpsertRejectsNanoIDCollision(t *testing.T) {
	t.Parallel()
	type Primary struct {
		Code string `gorm:"primaryKey;size:10" idgen:"nanoid,size=10"`
		Note string
	}
	type Secondary struct {
		ID   int64
		Code string `gorm:"size:16;unique" idgen:"nanoid,size=16"` // 96 bits, but 82 without case
		Note string
	}
	type BothGenerated struct {
		ID   string `gorm:"size:36" idgen:"uuid"`
		Code string `gorm:"size:14;unique" idgen:"nanoid,size=14,alphabet=base58"`
		Note string
	}
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			database := testenv.NewDatabase(t, kind)
			checkCollisions[Primary](t, database)
			checkCollisions[Secondary](t, database)
			checkCollisions[BothGenerated](t, database)
		})
	}
}

// checkCollisions stores the Code that a new test plugin generates, and then runs each form of upsert.
func checkCollisions[Model any](t *testing.T, database testenv.Database) {
	getCode := func(row *Model) reflect.Value { return reflect.ValueOf(row).Elem().FieldByName("Code") }
	db, _ := openWithTestPlugin(t, database)
	require.NoError(t, db.AutoMigrate(new(Model)))
	predicted := make([]Model, 2)
	require.NoError(t, idgen.Fill(db, predicted))
	codes := []string{getCode(&predicted[1]).String()}

	target := []clause.Column{{Name: "code"}}
	upserts := []clause.Expression{
		clause.OnConflict{DoNothing: true},
		clause.OnConflict{UpdateAll: true},
		clause.OnConflict{Columns: target, DoNothing: true},
		clause.OnConflict{Columns: target, DoUpdates: clause.AssignmentColumns([]string{"note"})},
	}
	switch db.Name() {
	case "mysql":
		upserts = append(upserts, clause.Insert{Modifier: "IGNORE"})
		require.NotEqual(t, codes[0], strings.ToUpper(codes[0]))
		codes = append(codes, strings.ToUpper(codes[0]))
	case "sqlite":
		upserts = append(upserts, clause.Insert{Modifier: "OR REPLACE"})
	}
	for _, code := range codes {
		var original Model
		getCode(&original).SetString(code)
		reflect.ValueOf(&original).Elem().FieldByName("Note").SetString("original")
		require.NoError(t, errors.Join(db.Where("1 = 1").Delete(new(Model)).Error, db.Create(&original).Error))
		for _, upsert := range upserts {
			name := fmt.Sprintf("%T %s %+v", original, code, upsert)
			writer, _ := openWithTestPlugin(t, database)
			rows := make([]Model, 2)
			err := writer.Clauses(upsert).Create(&rows).Error
			require.Regexp(t, "(?i)duplicate|unique constraint", err, name)
			require.Empty(t, getCode(&rows[0]).String()+getCode(&rows[1]).String(), name)
			var stored []Model
			require.NoError(t, db.Find(&stored).Error)
			require.Equal(t, []Model{original}, stored, name)
			require.NoError(t, testenv.Pool(t, writer).Close())
		}
	}
}
