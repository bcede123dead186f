package scenarios_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type Statement struct {
	TenantID int64
	IssuedAt time.Time
	Code     string `gorm:"size:32"`
	SerialNo int64
}

func TestFiscalYearsContinueTheirOwnRows(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		const options = ",yearstart=04-01,at=IssuedAt,zone=Asia/Kolkata"
		aprilFirst := time.Date(2027, 3, 31, 18, 30, 0, 0, time.UTC) // midnight in Kolkata
		require.NoError(f, f.admin.AutoMigrate(&Statement{}))
		require.NoError(f, f.admin.Create([]Statement{
			{1, aprilFirst.AddDate(0, -1, 0), "2026-27/040", 40}, {1, aprilFirst.AddDate(-1, 0, -1), "2025-26/090", 90}, {1, aprilFirst.AddDate(0, 10, 0), "2027-28/007", 7},
		}).Error)
		p := f.startProcess(processOptions{})
		require.NoError(f, p.plugin.Tag(&Statement{}, "Code", f.buildTag("code")+",format=<yyyy>-<yy+1>/%03d"+options))
		require.NoError(f, p.plugin.Tag(&Statement{}, "SerialNo", f.buildTag("serial")+options))

		times := []time.Time{aprilFirst.AddDate(0, -6, 0), aprilFirst.Add(-time.Second), aprilFirst}
		rows := []Statement{{TenantID: 1, IssuedAt: times[0]}, {TenantID: 1, IssuedAt: times[1]}, {TenantID: 1, IssuedAt: times[2]}}
		require.NoError(f, p.db.Create(&rows).Error)
		require.Equal(f, []Statement{{1, times[0], "2026-27/041", 41}, {1, times[1], "2026-27/042", 42}, {1, times[2], "2027-28/008", 8}}, rows)
	})
}

func TestInvalidFiscalYearsAreRefused(t *testing.T) {
	runMatrix(t, []testenv.Kind{testenv.SQLite}, scopedCounters, func(f fixture) {
		p := f.startProcess(processOptions{})
		for _, options := range []string{"yearstart=02-29", "yearstart=13-01", "yearstart=April", "yearstart=04-01,reset=month", "yearstart=04-01,reset=never", "format=<yy+1>-%d", "yearstart=04-01,format=<yy+2>%d"} {
			require.ErrorIs(f, p.plugin.Tag(&Statement{}, "Code", f.buildTag("code")+","+options), idgen.ErrInvalidTag, options)
		}
		require.NoError(f, p.plugin.Tag(&Statement{}, "Code", f.buildTag("code")+",yearstart=4-6,format=FY<yy+1>-%d"))
	})
}
