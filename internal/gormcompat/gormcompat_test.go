package gormcompat_test

import (
	"database/sql"
	"errors"
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type note struct{ ID int64 }

// wrapper has the shape of the pool of gorm.io/sharding.
type wrapper struct{ gorm.ConnPool }

func (*wrapper) Commit() error   { return nil }
func (*wrapper) Rollback() error { return nil }

func TestConnectorOpensTheSameDatabase(t *testing.T) {
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.AutoMigrate(&note{}))
	connector := gormcompat.Connector(testenv.Pool(t, db))
	require.NotImplements(t, (*io.Closer)(nil), connector)
	second := sql.OpenDB(connector)
	_, err := second.Exec("INSERT INTO notes VALUES (7)")
	require.NoError(t, err)
	require.NoError(t, second.Close())
	require.NoError(t, db.First(&note{}, 7).Error)
}

func TestPoolsBehindWrappers(t *testing.T) {
	for _, prepared := range []bool{false, true} {
		db := testenv.NewDatabase(t, testenv.SQLite).Open(t, gorm.Config{PrepareStmt: prepared})
		pool := testenv.Pool(t, db)
		require.Same(t, pool, gormcompat.InnerPool(&wrapper{db.ConnPool}))
		require.False(t, gormcompat.InTransaction(&wrapper{db.ConnPool}))
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			require.IsType(t, &sql.Tx{}, gormcompat.InnerPool(&wrapper{tx.Statement.ConnPool}))
			require.True(t, gormcompat.InTransaction(tx.Statement.ConnPool))
			require.Same(t, pool, gormcompat.PoolOf(tx.Statement.ConnPool))
			root, err := gormcompat.RootPool(tx)
			require.Same(t, pool, root)
			return err
		}))
	}
	require.Nil(t, gormcompat.InnerPool(nil))
}

func TestPoolThatBorrowsFromPgxIsToldApart(t *testing.T) {
	lender, err := pgxpool.New(t.Context(), "host=127.0.0.1") // which connects only when used
	require.NoError(t, err)
	defer lender.Close()
	borrower, plain := stdlib.OpenDBFromPool(lender), stdlib.OpenDB(*lender.Config().ConnConfig)
	require.True(t, gormcompat.BorrowsConnections(borrower))
	require.False(t, gormcompat.BorrowsConnections(plain))
	require.NoError(t, errors.Join(borrower.Close(), plain.Close()))
}

func TestDSN(t *testing.T) {
	type pluginDialector struct{ gorm.Dialector }
	file := testenv.NewDatabase(t, testenv.SQLite)
	require.Equal(t, file.DSN(), gormcompat.DSN(file.Dialector()))
	require.Equal(t, "a@/b", gormcompat.DSN(mysql.Open("a@/b")))
	require.Equal(t, "dbname=b", gormcompat.DSN(pluginDialector{postgres.Open("dbname=b")}))
	require.Empty(t, gormcompat.DSN(mysql.New(mysql.Config{DSN: "a@/b", Conn: new(sql.DB)})))
}

func TestSchemas(t *testing.T) {
	file := testenv.NewDatabase(t, testenv.SQLite)
	db := file.Open(t)
	stmt := gorm.Statement{DB: db}
	require.NoError(t, stmt.Parse(&note{}))
	cached, _ := gormcompat.Cache(db.Session(&gorm.Session{})).Load(stmt.Schema.ModelType)
	require.Same(t, stmt.Schema, cached)
	require.NotSame(t, gormcompat.Cache(db), gormcompat.Cache(file.Open(t)))

	schemaCopy := gormcompat.CopySchema(stmt.Schema)
	require.NotSame(t, stmt.Schema, schemaCopy)
	require.Same(t, stmt.Schema.PrioritizedPrimaryField, schemaCopy.PrioritizedPrimaryField)
}
