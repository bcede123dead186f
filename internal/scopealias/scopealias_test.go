package scopealias_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/scopealias"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

func createTable(t *testing.T) (scopealias.Table, *gorm.DB) {
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Exec("CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL, step INTEGER NOT NULL)").Error)
	store, err := sqlstore.Open(db)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return scopealias.Table{
		Conn:        store.On(t.Context(), db.ConnPool),
		Name:        "counters",
		NameColumn:  "name",
		ValueColumn: "value",
		Defaults:    map[dialect.Raw]int64{"step": 1},
	}, db
}

func newClass(id string, candidates ...string) *scopealias.Class {
	return &scopealias.Class{ID: id, NamePrefix: "invoice/", Candidates: candidates}
}

func electOwner(t *testing.T, table scopealias.Table, candidates ...string) string {
	class := newClass("web", candidates...)
	require.NoError(t, table.ElectOwners([]*scopealias.Class{class}))
	require.True(t, class.HasOwner)
	return class.Owner
}

func TestFirstElectionIsFinal(t *testing.T) {
	table, _ := createTable(t)
	class := newClass("web", "WEB")
	require.NoError(t, table.FindOwners([]*scopealias.Class{class}))
	require.False(t, class.HasOwner)

	require.Equal(t, "Web", electOwner(t, table, "Web", "web"))
	require.Equal(t, "Web", electOwner(t, table, "web", "Web"))
	require.NoError(t, table.FindOwners([]*scopealias.Class{class}))
	require.Equal(t, "Web", class.Owner, "the owner is not among the candidates")
}

func TestHighestCounterIsElected(t *testing.T) {
	table, db := createTable(t)
	require.NoError(t, db.Exec("INSERT INTO counters VALUES ('invoice/web', 3, 1), ('invoice/WEB', 7, 1)").Error)
	require.Equal(t, "WEB", electOwner(t, table, "Web", "WEB", "web"))
}

func TestMissingOwnerRowIsAnError(t *testing.T) {
	table, db := createTable(t)
	electOwner(t, table, "Web")
	require.NoError(t, db.Exec("DELETE FROM counters WHERE name = 'table=scope=Web'").Error)
	require.ErrorContains(t, table.FindOwners([]*scopealias.Class{newClass("web", "WEB")}), "shares the counter of another spelling")
}

func TestElectionSpansSeveralQueries(t *testing.T) {
	table, _ := createTable(t)
	classes := make([]*scopealias.Class, 1001)
	for i := range classes {
		classes[i] = newClass(strconv.Itoa(i), "tenant"+strconv.Itoa(i))
	}
	require.NoError(t, table.ElectOwners(classes))
	for _, class := range classes {
		require.Equal(t, class.Candidates[0], class.Owner)
	}
}

func TestMemoryElectsTheFirstSpelling(t *testing.T) {
	classes := []*scopealias.Class{newClass("web", "Web"), newClass("web", "WEB"), newClass("app", "APP")}
	require.NoError(t, new(scopealias.Memory).ElectOwners(t.Context(), nil, classes))
	for i, expected := range []string{"Web", "Web", "APP"} {
		require.True(t, classes[i].HasOwner)
		require.Equal(t, expected, classes[i].Owner)
	}
}
