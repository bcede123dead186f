package gapless_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/datatypes"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// A Dependent has each kind of key that depends on another field.
type Dependent struct {
	Tenant  int64
	Gapless int64  `idgen:"gapless,prefix=a,scope=Tenant"`
	Scoped  int64  `idgen:"segment,prefix=b,scope=Tenant"`
	Sharded int64  `idgen:"segment,prefix=c,shard=Tenant,shards=4"`
	Hashed  string `gorm:"size:36" idgen:"uuid,version=5,from=Tenant"`
}

func TestInputsFromACallbackInEitherOrder(t *testing.T) {
	t.Parallel()
	for _, isPluginFirst := range []bool{true, false} {
		onAll(t, func(f fixture) {
			f.migrate(&Dependent{})
			db, tenant := f.Open(f), int64(0)
			ids := idgen.New(segment.New(db), gapless.New(db))
			f.Cleanup(func() { _ = ids.Close() })
			if isPluginFirst {
				require.NoError(f, db.Use(ids))
			}
			require.NoError(f, db.Callback().Create().Before("gorm:create").Register("tenant", func(db *gorm.DB) { db.Statement.SetColumn("Tenant", tenant) }))
			if !isPluginFirst {
				require.NoError(f, db.Use(ids))
			}
			for i := range int64(4) {
				tenant = 1 + i%2
				var row Dependent
				f.ok(db.Create(&row))
				row.Sharded %= 4
				require.Equal(f, Dependent{tenant, 1 + i/2, 1 + i/2, tenant, uuid.NewSHA1(uuid.NameSpaceDNS, fmt.Append(nil, tenant)).String()}, row)
			}
		})
	}
}

func TestInputsAreThoseThatTheDatabaseStores(t *testing.T) {
	t.Parallel()
	keyNames := []string{"Gapless", "Scoped", "Sharded", "Hashed"}
	onAll(t, func(f fixture) {
		f.migrate(&Dependent{})
		for i := range keyNames {
			omitted := append(append([]string{"Tenant"}, keyNames[:i]...), keyNames[i+1:]...)
			require.ErrorContains(f, f.db.Omit(omitted...).Create(&Dependent{Tenant: 1}).Error, "leaves it out of the INSERT", keyNames[i])
		}
		first, second := Dependent{Tenant: 2}, map[string]any{"tenant": "02"}
		f.ok(f.db.Create(&first))
		f.ok(f.db.Model(&Dependent{}).Create(second))
		require.Equal(f, []any{int64(2), int64(2), first.Hashed}, []any{second["gapless"], second["scoped"], second["hashed"]})

		type Defaulted struct {
			Tenant int64 `gorm:"default:(1+1)"`
			Number int64 `idgen:"segment,prefix=defaulted,shard=Tenant,shards=4"`
		}
		f.migrate(&Defaulted{})
		require.ErrorContains(f, f.db.Create(&Defaulted{}).Error, "the database would choose its value")
	})
}

func TestHashedInputMustBeInItsStoredSpelling(t *testing.T) {
	t.Parallel()
	type Profile struct {
		Owner string `gorm:"type:uuid"`
		ID    string `gorm:"size:36" idgen:"uuid,version=5,from=Owner"`
		Key   int64  `idgen:"segment,shard=Owner,shards=4"`
	}
	on(t, []testenv.Kind{testenv.Postgres, testenv.MariaDB}, func(f fixture) {
		f.migrate(&Profile{})
		f.ok(f.db.Create(&Profile{Owner: lowerUUID}))
		require.ErrorContains(f, f.db.Create(&Profile{Owner: upperUUID, Key: 9}).Error, "would give another key")
		require.ErrorContains(f, f.db.Create(&Profile{Owner: upperUUID, ID: "set"}).Error, "would give another key")
	})
}

func TestDateIsNotConvertedToTheZone(t *testing.T) {
	t.Parallel()
	type Dated struct {
		Day     datatypes.Date
		Plain   time.Time
		Gapless string `idgen:"gapless,prefix=a,format=INV-<yyyy>-%04d,at=Day,zone=America/New_York"`
		Scoped  int64  `idgen:"segment,prefix=b,reset=year,at=Plain,zone=America/New_York"`
	}
	onAll(t, func(f fixture) {
		newYear := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
		f = f.process(gorm.Config{NowFunc: func() time.Time { return newYear }})
		f.ok(f.db.Exec("CREATE TABLE dateds (day DATE, plain DATE, gapless VARCHAR(20), scoped BIGINT)"))
		f.ok(f.db.Exec("INSERT INTO dateds (plain, scoped) VALUES (?, 7), (?, 30)", newYear, newYear.AddDate(0, 0, -1)))
		row := Dated{Day: datatypes.Date(newYear), Plain: newYear}
		f.ok(f.db.Create(&row))
		require.Equal(f, "INV-2027-0001 8", fmt.Sprint(row.Gapless, " ", row.Scoped))

		row = Dated{}
		f.ok(f.db.Omit("Day", "Plain").Create(&row))
		require.Equal(f, "INV-2026-0001 31", fmt.Sprint(row.Gapless, " ", row.Scoped), "the clock is converted")
	})
}

func TestScopeNeedsASeparatorInAUniqueColumn(t *testing.T) {
	t.Parallel()
	onBoth(t, []testenv.Kind{testenv.SQLite}, func(f fixture, strategy string) {
		validate := func(format string) error {
			return idgen.Validate(f.db, modelOf[string](`gorm:"unique" idgen:"`+strategy+`,prefix=p,scope=Tenant,format=`+format+`"`).zero())
		}
		for _, format := range []string{"<scope>%03d", "%03d<scope>", "<scope><yyyy>%03d", "<scope>a%03x"} {
			require.ErrorIs(f, validate(format), idgen.ErrInvalidTag, format)
			require.ErrorContains(f, validate(format), "with a separator")
		}
		for _, format := range []string{"<scope>-%03d", "<scope>A%03d", "<scope>%03d,end=999"} {
			require.NoError(f, validate(format), format)
		}
	})
}

func TestGaplessFieldsShareTheDefaultPrefixOnlyOnRequest(t *testing.T) {
	t.Parallel()
	type First struct {
		Number int64 `idgen:"gapless"`
	}
	type Second First
	type Sharing struct {
		Number int64 `idgen:"gapless,prefix=default"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&First{}, &Second{}, &Sharing{})
		f.ok(f.db.Create(&First{}))
		err := f.db.Create(&Second{}).Error
		require.ErrorIs(f, err, idgen.ErrInvalidTag)
		require.ErrorContains(f, err, "share its numbers with First.Number")
		f.ok(f.db.Create(&Sharing{}))
		require.Equal(f, []string{"2"}, f.pluck("sharings", "number"))

		other := f.Open(f)
		require.NoError(f, other.Use(f.ids))
		require.NoError(f, idgen.Validate(other, &First{}))
	})
}

func TestUpsertSkipsOnAnIndexThatIsNewerThanTheProcess(t *testing.T) {
	t.Parallel()
	for _, tag := range []string{"segment,prefix=p,step=1", "segment,prefix=p,scope=Tenant", "gapless,prefix=p,scope=Tenant"} {
		for _, rowCount := range []int{1, 3} {
			t.Run(fmt.Sprint(tag, " ", rowCount), func(t *testing.T) {
				type Member struct {
					Tenant int64  `gorm:"primaryKey;autoIncrement:false"`
					Number int64  `gorm:"primaryKey;autoIncrement:false"`
					Email  string `gorm:"size:20"`
				}
				onAll(t, func(f fixture) {
					require.NoError(f, f.ids.Tag(&Member{}, "Number", tag))
					f.migrate(&Member{})
					upsert := f.db.Clauses(clause.OnConflict{DoNothing: true}).Session(&gorm.Session{})
					f.ok(upsert.Create(&Member{Email: "old"}))
					f.ok(f.db.Exec("CREATE UNIQUE INDEX by_email ON members (email)"))
					rows := []Member{{Email: "old"}, {Email: "a"}, {Email: "b"}}[:rowCount]
					f.ok(upsert.Create(rows))
					var stored []Member
					f.ok(f.db.Order("number").Find(&stored))
					require.Equal(f, rows, stored)

					next := Member{Email: "next"}
					f.ok(upsert.Create(&next))
					if strings.HasPrefix(tag, "gapless") {
						require.EqualValues(f, rowCount+1, next.Number)
					}
				})
			})
		}
	}
}

// The MySQL driver converts a date to its own zone, which can make it the day before.
func TestPeriodIsThatOfTheStoredDate(t *testing.T) {
	type Booking struct {
		Day    datatypes.Date
		Number int64 `idgen:"gapless,prefix=booking,reset=year,at=Day"`
	}
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	onAll(t, func(f fixture) {
		f.migrate(&Booking{})
		f.ok(f.db.Create([]Booking{{Day: datatypes.Date(in2026)}, {Day: datatypes.Date(time.Date(2027, 1, 1, 0, 0, 0, 0, berlin))}}))
		var stored []Booking
		f.ok(f.db.Order("day").Find(&stored))
		require.Equal(f, time.Time(stored[1].Day).Year() == 2027, stored[1].Number == 1)
	})
}
