package scenarios_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type SeriesRow struct {
	Branch string `gorm:"size:200"`
	Series string `gorm:"size:20"`
	Code   string `gorm:"size:250"`
}

func (p process) tagCode(model any, options string) {
	p.Helper()
	strategy, _, _ := strings.Cut(p.buildTag(""), ",")
	require.NoError(p, p.plugin.Tag(model, "Code", strategy+",prefix=code,"+options))
}

func TestCombinationsOfScopesNeverShareACounter(t *testing.T) {
	runMatrix(t, testenv.All, scopedCounters, func(f fixture) {
		require.NoError(f, f.admin.AutoMigrate(&SeriesRow{}))
		require.NoError(f, f.admin.Create([]SeriesRow{{"a", "b/c", "a-b/c:40"}, {"a/b", "b/c", "a/b-b/c:90"}}).Error)
		long := strings.Repeat("x", 150)
		combinations := [][2]string{{"a", "b/c"}, {"a/b", "c"}, {"a%2Fb", "c"}, {"a-b", "c"}, {"a", "b-c"}, {"", "a"}, {"a", ""}, {"@a", "b"}, {long, "a"}, {long + "a", ""}}
		for round := range 2 {
			p := f.startProcess(processOptions{})
			p.tagCode(&SeriesRow{}, "scope=Branch + series,format=<scope>:%d")
			var rows []SeriesRow
			for _, combination := range combinations {
				rows = append(rows, SeriesRow{Branch: combination[0], Series: combination[1]})
			}
			require.NoError(f, p.db.Create(&rows).Error)
			require.Equal(f, fmt.Sprint("a-b/c:", 41+round), rows[0].Code)
			for _, row := range rows[1:] {
				require.Equal(f, fmt.Sprintf("%s-%s:%d", row.Branch, row.Series, 1+round), row.Code)
			}
		}
	})
}

func TestEqualSpellingsOfOnePartShareACounter(t *testing.T) {
	runMatrix(t, mysqlFamily, scopedCounters, func(f fixture) {
		require.NoError(f, f.admin.AutoMigrate(&SeriesRow{}))
		require.NoError(f, f.admin.Create(&SeriesRow{"East", "a", "7"}).Error)
		for i, row := range []SeriesRow{{Branch: "east", Series: "A"}, {Branch: "EAST", Series: "a"}} {
			p := f.startProcess(processOptions{})
			p.tagCode(&SeriesRow{}, "scope=Branch+Series")
			require.NoError(f, p.db.Create(&row).Error)
			require.Equal(f, fmt.Sprint(8+i), row.Code)
		}
	})
}

func TestInvalidCompositeScopesAreRefused(t *testing.T) {
	type UniqueRow struct {
		Branch, Series string
		TenantID       int64
		Code           string `gorm:"unique"`
	}
	runMatrix(t, []testenv.Kind{testenv.SQLite}, []counterKind{scopedGapless}, func(f fixture) {
		p := f.startProcess(processOptions{})
		for _, options := range []string{"scope=Branch+", "scope=Branch+Branch", "scope=@schema+@schema", "scope=@table", "scope=a+b+c+d+e", "scope=@schema+Series", "scope=Branch+Series,format=<scope>-%d"} {
			require.ErrorIs(f, p.plugin.Tag(&UniqueRow{}, "Code", "gapless,prefix=code,"+options), idgen.ErrInvalidTag, options)
		}
		p.tagCode(&UniqueRow{}, "scope=TenantID+Series,format=<scope>-%d")
	})
}

func TestEachSchemaHasItsOwnCounter(t *testing.T) {
	runMatrix(t, testenv.All, scopedCounters, func(f fixture) {
		db := f.database.Open(f.T)
		schemas := []string{"tenant_1", "tenant_10"}
		for i := range schemas {
			switch f.database.Kind {
			case testenv.Postgres:
				// A table of counters in the schema must not split its counter.
				f.execSQL("CREATE SCHEMA "+schemas[i], "CREATE TABLE "+schemas[i]+".idgen_counters (name text PRIMARY KEY, last_number bigint)")
			case testenv.SQLite:
				testenv.Pool(f.T, db).SetMaxOpenConns(1)
				require.NoError(f, db.Exec("ATTACH ? AS "+schemas[i], f.addDatabase().database.Name).Error)
			default:
				schemas[i] = f.addDatabase().database.Name
			}
			require.NoError(f, db.Exec("CREATE TABLE "+schemas[i]+".documents (tenant_id bigint, code varchar(20) UNIQUE)").Error)
			require.NoError(f, db.Exec("INSERT INTO "+schemas[i]+".documents VALUES (1, ?)", fmt.Sprint("D-", 40+50*i)).Error)
		}
		p := f.startProcess(processOptions{handles: []*gorm.DB{db}})
		p.tagCode(&Document{}, "scope=@schema,format=D-%d")
		for round := range 4 {
			for i, name := range schemas {
				document := Document{}
				create := func(tx *gorm.DB) error { return tx.Table(name + ".documents").Create(&document).Error }
				if (round+i)%2 == 1 && f.database.Kind == testenv.Postgres {
					create = func(tx *gorm.DB) error {
						return cmp.Or(tx.Exec("SET LOCAL search_path = "+name).Error, tx.Create(&document).Error)
					}
				}
				require.NoError(f, db.Transaction(create))
				require.Equal(f, fmt.Sprint("D-", 41+50*i+round), document.Code)
			}
		}
		document := Document{}
		require.NoError(f, db.Table(schemas[0]+".documents").Create(&document).Error)
		require.Equal(f, "D-45", document.Code)
	})
}
