package idgen_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

func TestNewTablesGrantAPIRolesNothing(t *testing.T) {
	t.Parallel()
	printedDDL, err := exec.Command("go", "run", "./cmd/idgen", "ddl", "postgres").Output()
	require.NoError(t, err)
	documentedDDL := regexp.MustCompile(`ENGINE.*;|(?s)CREATE TABLE idgen_ticket.*`).ReplaceAllString(blocks(t, "docs/stored-data.md", "sql mysql")[0], ";")
	documentedDDL += blocks(t, "docs/stored-data.md", "sql revoke")[0]

	server := testenv.StartSQL(t, testenv.Postgres) // roles belong to the whole server
	createOnFirstUse := func(db *gorm.DB) error {
		type Receipt struct {
			Number int64 `idgen:"gapless"`
		}
		p := newPlugin(t, idgen.Config{}, segment.New(db), snowflake.New(db), gapless.New(db))
		require.NoError(t, db.AutoMigrate(&Receipt{}))
		require.NoError(t, db.Use(p))
		drawFrom(t, p, "segment", "snowflake")
		return db.Create(&Receipt{}).Error
	}
	runPrintedDDL := func(db *gorm.DB) error { return db.Exec(string(printedDDL)).Error }
	require.NoError(t, createOnFirstUse(server.NewDatabase(t).Open(t)), "without the roles")
	require.NoError(t, runPrintedDDL(server.NewDatabase(t).Open(t)), "without the roles")

	server.Exec(t, "CREATE ROLE anon", "CREATE ROLE authenticated")
	for name, createTables := range map[string]func(*gorm.DB) error{
		"first use": createOnFirstUse,
		"idgen ddl": runPrintedDDL,
		"manual":    func(db *gorm.DB) error { return db.Exec(documentedDDL).Error },
	} {
		db := server.NewDatabase(t).Open(t)
		require.NoError(t, db.Exec("ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated").Error)
		require.NoError(t, createTables(db), name)
		var isExposed []bool
		require.NoError(t, db.Raw(`SELECT COALESCE(relacl::text ~ 'anon|authenticated', false) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'idgen%'`).Scan(&isExposed).Error)
		require.Equal(t, []bool{false, false, false}, isExposed, name)
	}
}
