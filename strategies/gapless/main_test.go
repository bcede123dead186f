package gapless_test

import (
	"cmp"
	"fmt"
	"testing"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/invoices"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type (
	Invoice = invoices.Invoice
	Line    = invoices.Line
)

var (
	in2026, in2027   = invoices.In2026, invoices.In2027
	invoice, withRef = invoices.New, invoices.NewWithRef
)

func number(n int) string { return fmt.Sprintf("INV-2027-%06d", n) }

// A fixture is one empty database with the plugin.
type fixture struct {
	*testing.T
	testenv.Database
	db  *gorm.DB
	ids *idgen.Plugin
}

func onAll(t *testing.T, test func(fixture)) { on(t, testenv.All, test) }

func on(t *testing.T, kinds []testenv.Kind, test func(fixture)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, testenv.NewDatabase(t, kind)))
		})
	}
}

func newFixture(t *testing.T, d testenv.Database, config ...gorm.Config) fixture {
	f := fixture{T: t, Database: d, db: d.Open(t, config...)}
	f.ids = idgen.New(segment.New(f.db), gapless.New(f.db))
	t.Cleanup(func() { require.NoError(t, f.ids.Close()) })
	require.NoError(t, f.db.Use(f.ids))
	return f
}

// process returns the same database as another process would have it.
func (f fixture) process(config ...gorm.Config) fixture {
	return newFixture(f.T, f.Database, config...)
}

func (f fixture) migrate(models ...any) {
	f.Helper()
	require.NoError(f, f.db.AutoMigrate(models...))
}

func (f fixture) ok(result *gorm.DB) {
	f.Helper()
	require.NoError(f, result.Error)
}

func (f fixture) isMySQLFamily() bool { return f.Kind == testenv.MySQL || f.Kind == testenv.MariaDB }

var mysqlFamily = []testenv.Kind{testenv.MySQL, testenv.MariaDB}

// rollBack runs work in a transaction, and rolls that back.
func (f fixture) rollBack(work func(tx *gorm.DB) *gorm.DB) {
	f.Helper()
	require.ErrorIs(f, f.db.Transaction(func(tx *gorm.DB) error { return cmp.Or(work(tx).Error, errRollback) }), errRollback)
}

// pluck returns a column or an expression of a table, in its own order.
func (f fixture) pluck(table, expression string) (values []string) {
	f.Helper()
	f.ok(f.db.Raw("SELECT " + expression + " FROM " + table + " ORDER BY 1").Scan(&values))
	return values
}

// next creates an invoice and returns its number.
func (f fixture) next(row Invoice) string {
	f.Helper()
	f.ok(f.db.Create(&row))
	return row.Number
}

// requireOneToN checks the committed numbers of every tenant and year, and returns how many there are.
func (f fixture) requireOneToN() int {
	f.Helper()
	return invoices.RequireOneToN(f.T, f.db)
}

// forEachSeed is on, once with the seed 0 and once with IDGEN_SEED if that is set.
func forEachSeed(t *testing.T, kinds []testenv.Kind, test func(f fixture, baseSeed uint64)) {
	for _, seed := range testenv.Seeds(t, 0) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			on(t, kinds, func(f fixture) { test(f, seed) })
		})
	}
}
