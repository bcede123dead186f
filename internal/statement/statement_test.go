package statement_test

import (
	"database/sql"
	"maps"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/utils/tests"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/statement"
)

type account struct {
	ID    int64
	Email string
}

func newSession(t *testing.T) *gorm.DB {
	db, err := gorm.Open(tests.DummyDialector{})
	require.NoError(t, err)
	return db.Model(&account{})
}

// readBatch reads destination as the rows of a create whose only key is account.ID.
func readBatch(t *testing.T, db *gorm.DB, destination any) (*statement.Batch, error) {
	require.NoError(t, db.Statement.Parse(&account{}))
	db.Statement.Dest = destination
	db.Statement.ReflectValue = reflect.Indirect(reflect.ValueOf(destination))
	batch := new(statement.Batch)
	return batch, batch.Read(db, []*field.Field{{Name: "account.ID", Schema: db.Statement.Schema.LookUpField("ID")}})
}

func TestReadAcceptsDestinations(t *testing.T) {
	type sameLayout account
	pointer := &account{ID: 1}
	for name, test := range map[string]struct {
		destination any
		expectedIDs []int64
	}{
		"struct":             {&account{ID: 1}, []int64{1}},
		"pointer to pointer": {&pointer, []int64{1}},
		"other struct type":  {&sameLayout{ID: 1}, []int64{1}},
		"slice":              {[]account{{ID: 1}, {ID: 2}}, []int64{1, 2}},
		"slice of pointers":  {&[]*account{{ID: 1}, {ID: 2}}, []int64{1, 2}},
		"array":              {&[2]account{{ID: 1}, {ID: 2}}, []int64{1, 2}},
		"empty slice":        {[]account{}, nil},
		"map":                {map[string]any{"ID": int64(1)}, []int64{1}},
		"slice of maps":      {[]map[string]any{{"ID": int64(1)}, {"id": int64(2)}}, []int64{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			batch, err := readBatch(t, newSession(t), test.destination)
			require.NoError(t, err)
			var ids []int64
			for row := range batch.Rows {
				ids = append(ids, batch.Value(row, batch.Keys[0]).Int())
			}
			require.Equal(t, test.expectedIDs, ids)
		})
	}
}

func TestReadRejectsDestinations(t *testing.T) {
	type reordered struct {
		Email string
		ID    int64
	}
	for name, destination := range map[string]any{
		"nil element":      []*account{{}, nil},
		"nil map":          map[string]any(nil),
		"other map type":   map[string]string{},
		"integer":          []int{1},
		"reordered fields": &reordered{},
	} {
		_, err := readBatch(t, newSession(t), destination)
		require.ErrorIs(t, err, gorm.ErrInvalidData, name)
	}
}

func TestReadFollowsSelectAndOmit(t *testing.T) {
	batch, err := readBatch(t, newSession(t).Omit("ID"), &account{})
	require.NoError(t, err)
	require.Empty(t, batch.Keys)

	batch, err = readBatch(t, newSession(t).Select("Email"), &account{})
	require.NoError(t, err)
	require.True(t, batch.Keys[0].Unselected)
}

func TestReplaceAndClearChangeOnlyGeneratedKeys(t *testing.T) {
	for name, test := range map[string]struct{ rows, replaced, cleared any }{
		"structs": {[]account{{ID: 1}, {}}, []account{{ID: 1}, {ID: 9}}, []account{{ID: 1}, {}}},
		"maps": {
			[]map[string]any{{"id": 1}, {"ID": 0}},
			[]map[string]any{{"id": 1}, {"ID": int64(9)}},
			[]map[string]any{{"id": 1}, {}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			batch, err := readBatch(t, newSession(t), test.rows)
			require.NoError(t, err)
			batch.Keys[0].Generated[1] = true
			for row := range batch.Rows {
				batch.Replace(row, batch.Keys[0], reflect.ValueOf(int64(9)))
			}
			require.Equal(t, test.replaced, test.rows)
			batch.Clear()
			require.Equal(t, test.cleared, test.rows)
		})
	}
}

func TestRestoreRevertsClausesAndDestination(t *testing.T) {
	repeated := &account{}
	rows := []*account{repeated, {}, repeated}
	db := newSession(t).Clauses(clause.OnConflict{DoNothing: true})
	originalClauses := maps.Clone(db.Statement.Clauses)
	batch, err := readBatch(t, db, &rows)
	require.NoError(t, err)
	require.Len(t, batch.Rows, 2, "an upsert inserts a repeated pointer once")
	require.Equal(t, 2, db.Statement.ReflectValue.Len())

	batch.ReplaceClause(statement.OnConflict, clause.OnConflict{UpdateAll: true})
	batch.ReplaceClause(statement.OnConflict, nil)
	batch.ReturnKeys(true)
	require.NotContains(t, db.Statement.Clauses, statement.OnConflict)
	require.Equal(t, clause.Returning{Columns: []clause.Column{{Name: "id"}}}, db.Statement.Clauses[statement.Returning].Expression)

	batch.Restore()
	require.Equal(t, originalClauses, db.Statement.Clauses)
	require.Same(t, &rows, db.Statement.Dest)
	require.Equal(t, 3, db.Statement.ReflectValue.Len())
}

func TestIsEmpty(t *testing.T) {
	for _, value := range []any{nil, 0, "", []byte{}, new(int64), [16]byte{}, sql.NullInt64{Valid: true}, sql.NullInt64{Int64: 1}} {
		require.True(t, statement.IsEmpty(reflect.ValueOf(value)), "%#v", value)
	}
	for _, value := range []any{-1, "0", []byte{0}, new(int64(1)), [16]byte{1}, sql.NullInt64{Int64: 1, Valid: true}} {
		require.False(t, statement.IsEmpty(reflect.ValueOf(value)), "%#v", value)
	}
}
