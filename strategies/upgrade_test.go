package strategies_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

// A sqlDump is a product's file in each directory of testdata, and the SQL for the values that identify a server.
type sqlDump struct {
	file, serverInstanceID string
	tableIdentity          string // of the table named {table}, since format 2
}

var (
	// The InnoDB id is 0, as for an account without the PROCESS privilege.
	mysqlDump = sqlDump{"mysql.sql", "CONCAT(@@server_id, ':', UUID_SHORT() >> 24)",
		"(SELECT CONCAT(UNIX_TIMESTAMP(MAX(create_time)), ' 0 /') FROM information_schema.tables WHERE table_schema = DATABASE())"}

	sqlDumps = map[testenv.Kind]sqlDump{
		testenv.SQLite:   {"sqlite.sql", "'sqlite'", "'0 0 /'"},
		testenv.MySQL:    mysqlDump,
		testenv.MariaDB:  mysqlDump,
		testenv.Postgres: {"postgres.sql", "extract(epoch FROM pg_postmaster_start_time())::text", "'0 ' || pg_relation_filenode('{table}') || ' /'"},
	}
)

func loadSQLDump(t *testing.T, d testenv.Database, format string) *gorm.DB {
	dump, err := os.ReadFile("../testdata/" + format + "/" + sqlDumps[d.Kind].file)
	require.NoError(t, err)
	db := d.Open(t)
	if d.Kind == testenv.SQLite {
		exec(t, db, string(dump))
	} else {
		d.Load(t, dump)
	}
	return db
}

// firstKeys returns the next key of each sequence that both formats have.
func firstKeys(t *testing.T, store *gorm.DB) map[string]int64 {
	type Small struct {
		ID int32 `idgen:"segment,prefix=small"`
	}
	p := keytest.NewPlugin(t, segment.New(store), ticket.New(store), segment.Config{Name: "spaced", Stride: 5}.New(store), snowflake.Config{Workers: 8}.New(store))
	keys := map[string]int64{}
	for _, tag := range []string{"segment,prefix=order", "ticket,prefix=order", "spaced,prefix=spaced"} {
		keys[tag] = keytest.NextKey(t, keytest.OpenSequence(t, p, tag))
	}
	app, small := testenv.NewDatabase(t, testenv.SQLite).Open(t), Small{}
	require.NoError(t, app.Use(p))
	require.NoError(t, idgen.Fill(app, &small))
	keys["small"] = int64(small.ID)
	require.NotZero(t, keytest.NextKey(t, keytest.OpenSequence(t, p, "snowflake"))>>12&1023, "worker 0 was the last to be used")
	return keys
}

var nextInFormatOne = map[string]int64{"segment,prefix=order": 1001, "ticket,prefix=order": 4, "spaced,prefix=spaced": 5001, "small": 1001}

func TestFormatOneContinuesWithoutAJump(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db, thisRun := loadSQLDump(t, d, "format1"), sqlDumps[d.Kind].serverInstanceID
		exec(t, db, "UPDATE idgen_segments SET incarnation = "+thisRun, "UPDATE idgen_workers SET incarnation = "+thisRun)
		require.Equal(t, nextInFormatOne, firstKeys(t, db))

		// Older processes compare these as text, and would jump at a difference.
		require.EqualValues(t, 4, number(t, db, `SELECT COUNT(*) FROM idgen_segments WHERE biz_type NOT LIKE '%=%'
			AND place IN ('1/1', '1/5') AND incarnation = `+thisRun))
		require.Zero(t, number(t, db, "SELECT COUNT(*) FROM idgen_workers WHERE worker BETWEEN 0 AND 7 AND incarnation <> "+thisRun))
	})
}

func TestFormatOneFromAnotherServerJumps(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		keys := firstKeys(t, loadSQLDump(t, d, "format1"))
		for name, key := range keys {
			require.Greater(t, key, nextInFormatOne[name]+1_000_000, name)
		}
		require.Less(t, keys["small"], int64(1<<21))
		require.EqualValues(t, 1, keys["spaced,prefix=spaced"]%5)
	})
}

// document is the model of the table in format 2.
type document struct {
	ID       int64 `gorm:"autoIncrement:false" idgen:"segment,prefix=document"`
	TenantID int64
	Project  string `gorm:"size:20"`
	Path     string `gorm:"size:200"`
	IssuedAt time.Time

	Bounded  int32  `idgen:"segment,prefix=bounded"`
	ByTenant int64  `idgen:"segment,prefix=tenant,scope=TenantID"`
	ByPath   int64  `idgen:"segment,prefix=path,scope=Path"`
	ByDay    string `gorm:"size:20" idgen:"segment,prefix=day,format=<yyyyMMdd>-%04d,at=IssuedAt"`
	Strided  int64  `idgen:"spaced,prefix=strided"`
	Ticket   int64  `idgen:"ticket,prefix=document"`

	Gapless          int64  `idgen:"gapless,prefix=document"`
	GaplessByTenant  int64  `idgen:"gapless,prefix=tenant,scope=TenantID"`
	GaplessByProject string `gorm:"size:40" idgen:"gapless,prefix=project,scope=Project,format=<scope>-%d"`
	GaplessByYear    string `gorm:"size:20" idgen:"gapless,prefix=year,scope=TenantID,format=INV-<yyyy>-%06d,at=IssuedAt"`
}

// nextDocuments continue format 2 without a jump. The first Path is hashed in its counter's name, and
// the second is escaped.
var nextDocuments = [2]document{{
	TenantID: 7, Project: "WEB", Path: strings.Repeat("long/", 30), IssuedAt: time.Date(2026, 5, 3, 12, 0, 0, 0, time.UTC),
	ID: 6, Bounded: 6, ByTenant: 4, ByPath: 4, ByDay: "20260503-0004", Strided: 26, Ticket: 6,
	Gapless: 6, GaplessByTenant: 4, GaplessByProject: "WEB-4", GaplessByYear: "INV-2026-000004",
}, {
	TenantID: 8, Project: "API", Path: "a b/c", IssuedAt: time.Date(2025, 5, 3, 12, 0, 0, 0, time.UTC),
	ID: 7, Bounded: 7, ByTenant: 3, ByPath: 3, ByDay: "20250503-0003", Strided: 31, Ticket: 7,
	Gapless: 7, GaplessByTenant: 3, GaplessByProject: "API-3", GaplessByYear: "INV-2025-000003",
}}

var nextInFormatTwo = map[string]int64{"segment,prefix=order": 4, "ticket,prefix=order": 4, "spaced,prefix=spaced": 16, "small": 4}

// createDocuments creates rows with the scopes and dates of nextDocuments.
func createDocuments(t *testing.T, db *gorm.DB) (created [2]document) {
	require.NoError(t, db.Use(keytest.NewPlugin(t, segment.New(db), ticket.New(db), segment.Config{Name: "spaced", Stride: 5}.New(db), gapless.New(db))))
	for i, inputs := range nextDocuments {
		created[i] = document{TenantID: inputs.TenantID, Project: inputs.Project, Path: inputs.Path, IssuedAt: inputs.IssuedAt}
		require.NoError(t, db.Create(&created[i]).Error)
	}
	return created
}

// readIdentities returns the columns that older processes compare as text, and would jump at a difference in.
func readIdentities(t *testing.T, db *gorm.DB) (identities []struct{ BizType, Place, Incarnation, Narrow string }) {
	require.NoError(t, db.Raw("SELECT biz_type, place, incarnation, narrow FROM idgen_segments").Scan(&identities).Error)
	return identities
}

func TestFormatTwoContinuesWithoutAJump(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db, dump := loadSQLDump(t, d, "format2"), sqlDumps[d.Kind]
		exec(t, db, // as if this server had written these tables
			"UPDATE idgen_segments SET incarnation = "+dump.serverInstanceID+" WHERE biz_type NOT LIKE 'table=%'",
			"UPDATE idgen_segments SET incarnation = "+strings.ReplaceAll(dump.tableIdentity, "{table}", "idgen_segments")+" WHERE biz_type LIKE 'table=%'",
			"UPDATE idgen_workers SET incarnation = "+dump.serverInstanceID+" WHERE worker >= -1",
			"UPDATE idgen_workers SET incarnation = "+strings.ReplaceAll(dump.tableIdentity, "{table}", "idgen_workers")+" WHERE worker = -2")
		identities := readIdentities(t, db)

		require.Equal(t, nextInFormatTwo, firstKeys(t, db))
		require.Equal(t, nextDocuments, createDocuments(t, db))
		require.Subset(t, readIdentities(t, db), identities)
		require.Zero(t, number(t, db, "SELECT MAX(aside_until) FROM idgen_workers"))
		require.EqualValues(t, 4, number(t, db, "SELECT last_number FROM idgen_counters WHERE name = 'project,scope=WEB'"),
			"older processes continue under this spelling")
	})
}

func TestFormatTwoFromAnotherServerJumps(t *testing.T) {
	t.Parallel()
	const int32Skip, scopeSkip = 1_048_574, 488 // 1/2048 of the stored capacities
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db := loadSQLDump(t, d, "format2")
		keys := firstKeys(t, db)
		require.Equal(t, nextInFormatTwo["small"]+int32Skip, keys["small"])
		require.Greater(t, min(keys["segment,prefix=order"], keys["ticket,prefix=order"], keys["spaced,prefix=spaced"]), int64(1e13))
		require.Positive(t, number(t, db, "SELECT aside_until FROM idgen_workers WHERE worker = -1"))

		for i, created := range createDocuments(t, db) {
			require.Greater(t, min(created.ID, created.Strided, created.Ticket), int64(1e13))
			require.EqualValues(t, 1, created.Strided%5)
			expected := nextDocuments[i] // whose gapless numbers never jump
			expected.ID, expected.Strided, expected.Ticket = created.ID, created.Strided, created.Ticket
			expected.Bounded += int32Skip
			expected.ByTenant += scopeSkip
			expected.ByPath += scopeSkip
			expected.ByDay = []string{"20260503-0008", "20250503-0007"}[i]
			require.Equal(t, expected, created)
		}
	})
}
