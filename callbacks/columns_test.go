package callbacks_test

import (
	"database/sql/driver"
	"fmt"
	"reflect"
	"testing"

	"github.com/google/uuid"
	"github.com/oklog/ulid/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

// newKeyedRow returns a pointer to a struct with a tagged field Code and a field Email.
func newKeyedRow[T any](tag string) any {
	return reflect.New(reflect.StructOf([]reflect.StructField{
		{Name: "Code", Type: reflect.TypeFor[T](), Tag: reflect.StructTag(fmt.Sprintf("idgen:%q", tag))},
		{Name: "Email", Type: reflect.TypeFor[string]()},
	})).Interface()
}

// binaryText is a UUID that is text in Go and 16 bytes in the database.
type binaryText string

func (b binaryText) Value() (driver.Value, error) {
	id, err := uuid.Parse(string(b))
	return id[:], err
}

func TestColumnThatWouldAlterAKeyIsRefused(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.MySQL, testenv.MariaDB}, func(f fixture) {
		db := f.Open(f)
		ids := idgen.New(segment.New(db), snowflake.New(db), gapless.New(db))
		f.Cleanup(func() { _ = ids.Close() })
		require.NoError(f, db.Use(ids))
		for i, c := range []struct {
			column   string
			row      any
			expected error
		}{
			{"BINARY(16)", newKeyedRow[string]("uuid"), idgen.ErrInvalidTag},
			{"BINARY(40)", newKeyedRow[string]("uuid"), idgen.ErrInvalidTag},
			{"VARBINARY(20)", newKeyedRow[string]("typeid"), idgen.ErrInvalidTag},
			{"BINARY(16)", newKeyedRow[uuid.UUID]("uuid"), idgen.ErrInvalidTag},
			{"CHAR(32)", newKeyedRow[uuid.UUID]("uuid"), idgen.ErrInvalidTag},
			{"BINARY(8)", newKeyedRow[[]byte]("uuid"), idgen.ErrInvalidTag},
			{"CHAR(26)", newKeyedRow[ulid.ULID]("ulid"), idgen.ErrInvalidTag},
			{"BIGINT", newKeyedRow[string]("ulid"), idgen.ErrInvalidTag},
			{"BIGINT", newKeyedRow[string]("segment,prefix=a,format=A-%d"), idgen.ErrInvalidTag},
			{"BIGINT", newKeyedRow[string]("gapless,prefix=b,format=<yyyy>-%d"), idgen.ErrInvalidTag},
			{"VARBINARY(4)", newKeyedRow[string]("gapless,prefix=c,format=C-%04d"), idgen.ErrInvalidTag},
			{"VARBINARY(4)", newKeyedRow[string]("snowflake"), idgen.ErrExhausted},
			{"DOUBLE", newKeyedRow[int64]("snowflake"), idgen.ErrInvalidTag},
			{"FLOAT", newKeyedRow[int64]("segment"), idgen.ErrInvalidTag},
			{"YEAR", newKeyedRow[int64]("segment"), idgen.ErrInvalidTag},
			{"DOUBLE", newKeyedRow[int64]("segment"), nil},
			{"BINARY(16)", newKeyedRow[ulid.ULID]("ulid"), nil},
			{"BINARY(36)", newKeyedRow[uuid.UUID]("uuid"), nil},
			{"BINARY(16)", newKeyedRow[binaryText]("uuid"), nil},
			{"BIGINT", newKeyedRow[string]("segment,prefix=d,format=%08d"), nil},
		} {
			table := fmt.Sprint("t", i, "x")
			f.ok(db.Exec("CREATE TABLE " + table + " (email TEXT, code " + c.column + ")"))
			require.NoError(f, db.Transaction(func(tx *gorm.DB) error {
				f.ok(tx.Exec("SET sql_mode = ''"))
				assert.ErrorIs(f, tx.Table(table).Create(c.row).Error, c.expected, "%T in %s", c.row, c.column)
				return nil
			}))
		}
	})
}

// writeOnlyID has no Scan method.
type writeOnlyID [16]byte

func (id writeOnlyID) Value() (driver.Value, error) { return uuid.UUID(id).String(), nil }

func TestKeyThatItsFieldCannotScan(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.Postgres, testenv.MariaDB}, func(f fixture) {
		rowTypes := []func(string) any{newKeyedRow[writeOnlyID]}
		if f.Kind == testenv.Postgres { // MariaDB's uuid takes no bytes from this driver
			rowTypes = append(rowTypes, newKeyedRow[ulid.ULID], newKeyedRow[*ulid.ULID], newKeyedRow[[]byte])
		}
		for i, newRow := range rowTypes {
			table := fmt.Sprint("t", i, "x")
			f.ok(f.db.Exec("CREATE TABLE " + table + " (code UUID PRIMARY KEY, email VARCHAR(20) UNIQUE)"))
			getCode := func(row any) any { return reflect.ValueOf(row).Elem().Field(0).Interface() }
			first := newRow("uuid")
			f.ok(f.db.Table(table).Create(first))
			require.Equal(f, 16, reflect.Indirect(reflect.ValueOf(getCode(first))).Len())
			f.ok(f.db.Table(table).Take(&map[string]any{}, "code = ?", getCode(first)))
			for _, conflict := range []clause.OnConflict{{DoNothing: true}, {Columns: []clause.Column{{Name: "email"}}, UpdateAll: true}} {
				second := newRow("uuid")
				f.ok(f.db.Table(table).Clauses(conflict).Create(second))
				require.Equal(f, getCode(first), getCode(second))
			}
		}
	})
}

// countRowsAtLimit returns how many rows of parameterCount parameters nearly fill one statement.
func (f fixture) countRowsAtLimit(parameterCount int) int {
	if f.Kind == testenv.SQLite {
		return 30_000 / parameterCount
	}
	return 60_000 / parameterCount
}

func TestSaveAtTheParameterLimit(t *testing.T) {
	t.Parallel()
	type Reading struct {
		ID     int64  `gorm:"primaryKey;autoIncrement:false"`
		Number int64  `idgen:"segment,prefix=number"`
		Label  string `gorm:"size:40" idgen:"segment,prefix=label,format=it's \\ ?%d"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Reading{})
		stored := []Reading{{ID: 1}, {ID: 2}}
		f.ok(f.db.Create(stored))
		rows := make([]Reading, f.countRowsAtLimit(3))
		for i := range rows {
			rows[i].ID = int64(i + 1)
		}
		rows[1] = Reading{2, -1, "set by the caller"}
		f.ok(f.db.Save(rows))
		require.Equal(f, stored[0], rows[0])
		var all []Reading
		f.ok(f.db.Order("id").Find(&all))
		require.Equal(f, rows, all)
	})
}

func TestGeneratedAutoIncrementKeysTakeNoParameters(t *testing.T) {
	t.Parallel()
	type Sample struct {
		ID   int64 `idgen:"segment"`
		X, Y int
	}
	onAll(t, func(f fixture) {
		f.migrate(&Sample{})
		rows := make([]Sample, f.countRowsAtLimit(2))
		f.ok(f.db.Create(rows))
		var all []Sample
		f.ok(f.db.Order("id").Find(&all))
		require.Equal(f, rows, all)
	})
}
