package upsert_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type account struct {
	ID     int64  `gorm:"primaryKey;autoIncrement:false"`
	Number int64  `gorm:"unique"`
	Email  string `gorm:"size:20;unique"`
}

var doNothing = clause.OnConflict{DoNothing: true}

// run upserts rows whose values in some fields count as generated. before runs between Guard and the INSERT.
func run(db *gorm.DB, rows []account, conflict clause.Expression, before func(), generated ...string) error {
	db = db.Clauses(conflict).Model(&rows)
	db.Statement.Dest, db.SkipDefaultTransaction = &rows, true
	if err := db.Statement.Parse(&rows); err != nil {
		return err
	}
	var fields []*field.Field
	for _, name := range generated {
		fields = append(fields, &field.Field{Name: name, Schema: db.Statement.Schema.LookUpField(name)})
	}
	b := new(statement.Batch)
	if err := b.Read(db, fields); err != nil {
		return err
	}
	for _, key := range b.Keys {
		for i := range key.Generated {
			key.Generated[i] = true
		}
	}
	u, err := upsert.Guard(b, catalog.Of(db, b.Model, new(catalog.Known)))
	if err != nil {
		return err
	}
	before()
	if err := db.Create(&rows).Error; err != nil {
		return errors.Join(err, u.Explain(err))
	}
	return u.Settle()
}

func on(t *testing.T, kinds []testenv.Kind, test func(*testing.T, testenv.Database, *gorm.DB)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			database := testenv.NewDatabase(t, kind)
			db := database.Open(t)
			require.NoError(t, db.AutoMigrate(&account{}))
			require.NoError(t, db.Create([]account{{1, 10, "a"}, {2, 20, "b"}}).Error)
			test(t, database, db)
		})
	}
}

func TestRowsGetTheKeysOfThoseTheyMet(t *testing.T) {
	on(t, testenv.All, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		rows := []account{{3, 30, "b"}, {4, 40, "c"}, {5, 50, "c"}}
		require.NoError(t, run(db, rows, doNothing, func() {}, "Number", "ID"))
		require.Equal(t, []account{{2, 20, "b"}, {4, 40, "c"}, {4, 40, "c"}}, rows)
	})
}

func TestCollisionThatBeginsJustBeforeTheInsert(t *testing.T) {
	on(t, testenv.All, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		takeKey := func() { require.NoError(t, db.Create(&account{3, 30, "victim"}).Error) }
		require.ErrorIs(t, run(db, []account{{3, 40, "c"}}, doNothing, takeKey, "ID"), gorm.ErrDuplicatedKey)
	})
}

// The row meets another on its primary key, so the statement never sees the collision of its number.
func TestCollisionBehindAnotherConflict(t *testing.T) {
	on(t, testenv.All, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		require.ErrorIs(t, run(db, []account{{1, 20, "c"}}, doNothing, func() {}, "Number"), gorm.ErrDuplicatedKey)
	})
}

// withoutSharedLocks refuses what TiDB does.
type withoutSharedLocks struct{ *sql.DB }

func (p withoutSharedLocks) GetDBConn() (*sql.DB, error) { return p.DB, nil }

func (p withoutSharedLocks) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if strings.Contains(query, "SHARE") {
		return nil, errors.New("function LOCK IN SHARE MODE has only noop implementation in tidb now")
	}
	return p.DB.QueryContext(ctx, query, args...)
}

func TestDatabaseWithoutSharedLocks(t *testing.T) {
	on(t, []testenv.Kind{testenv.MySQL}, func(t *testing.T, database testenv.Database, db *gorm.DB) {
		db = testenv.Open(t, database.Over(withoutSharedLocks{testenv.Pool(t, db)}))
		for _, conflict := range []clause.Expression{doNothing, clause.Insert{Modifier: "IGNORE"}} {
			rows := []account{{3, 30, "b"}}
			require.NoError(t, run(db, rows, conflict, func() {}, "ID"))
			require.EqualValues(t, 2, rows[0].ID)
		}
	})
}
