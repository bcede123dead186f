package format

import (
	"database/sql"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

var sampleTime = time.Date(2027, 3, 9, 12, 0, 0, 0, time.UTC)

func mustParseScheme(t *testing.T, format, reset string) *Scheme {
	t.Helper()
	scheme, err := NewScheme(format, reset, "")
	require.NoError(t, err)
	return scheme
}

func TestRenderedTextClassifiesAsItsNumberAndPeriod(t *testing.T) {
	for _, testCase := range []struct{ format, reset, text, period, pattern string }{
		{"", "", "255", "", "%"},
		{"%%_%05d", "", "%_00255", "", "!%!_%"},
		{"%x", "", "ff", "", "%"},
		{"%04X", "year", "00FF", "2027", "%"},
		{"<scope>-<yyyy>-%d", "", "web-2027-255", "2027", "%-2027-%"},
		{"%d/<yy.MM>", "", "255/27.03", "2027-03", "%/27.03"},
		{"<yyyyMMdd>-%d", "", "20270309-255", "2027-03-09", "20270309-%"},
		{"<yyyyMMdd>-%d", "year", "20270309-255", "2027", "2027%%-%"},
		{"<MM>-%d", "", "03-255", "0000-03", "03-%"},
		{"<yyyy>-%d", "never", "2027-255", "", "%-%"},
	} {
		scheme := mustParseScheme(t, testCase.format, testCase.reset)
		require.Equal(t, testCase.text, scheme.Expand("web", scheme.GetDate(sampleTime)).Render(255))
		number, period, isValid := scheme.Classify(testCase.text, "web", sampleTime, false)
		require.True(t, isValid, testCase.text)
		require.EqualValues(t, 255, number, testCase.text)
		require.Equal(t, testCase.period, scheme.FormatPeriod(period), testCase.text)
		require.Equal(t, testCase.pattern, scheme.BuildPattern(period), testCase.text)
	}
}

func TestClassifyRejectsOtherFormats(t *testing.T) {
	scheme := mustParseScheme(t, "INV-<yyyy>-%d", "")
	for _, text := range []string{"", "INV-2027-", "INV-27-1", "inv-2027-1", "INV-2027-1-R", "INV-2027--1", "INV-2027-9223372036854775808"} {
		_, _, isValid := scheme.Classify(text, "", sampleTime, false)
		require.False(t, isValid, text)
	}
	_, _, isValid := scheme.Classify("inv-2027-1", "", sampleTime, true)
	require.True(t, isValid)
}

func TestNewSchemeRejectsInvalidOptions(t *testing.T) {
	for _, testCase := range []struct{ format, reset, zone, expected string }{
		{"%5d", "", "", "needs one %d"},
		{"%d-%d", "", "", "needs one %d"},
		{"{yyyy}-%d", "", "", "unknown placeholder {yyyy}"},
		{"<week>-%d", "", "", "unknown placeholder <week>"},
		{"%d", "hour", "", "reset=hour"},
		{"<MM>-%d", "year", "", "repeats after twelve months"},
		{"%d", "day", "Nowhere/Else", "zone=Nowhere/Else"},
	} {
		_, err := NewScheme(testCase.format, testCase.reset, testCase.zone)
		require.ErrorContains(t, err, testCase.expected)
	}
}

func TestNumberLimits(t *testing.T) {
	for _, testCase := range []struct {
		number                Number
		size                  int
		maxPadded, maxForSize int64
	}{
		{Number{Before: "é-", Width: 3, Base: 10}, 6, 999, 9999},
		{Number{Width: 2, Base: 16}, 3, 0xff, 0xfff},
		{Number{Base: 10}, 40, math.MaxInt64, math.MaxInt64},
	} {
		require.Equal(t, testCase.maxPadded, testCase.number.MaxPadded())
		maxKey, err := testCase.number.FindMaxForSize(testCase.size)
		require.NoError(t, err)
		require.Equal(t, testCase.maxForSize, maxKey)
	}
	_, err := (&Number{Before: "A", Width: 3, Base: 10}).FindMaxForSize(3)
	require.ErrorContains(t, err, `cannot hold "A001"`)
}

func TestDelimitsScope(t *testing.T) {
	for format, expected := range map[string]bool{
		"<scope>-%d": true, "<scope>A%d": true, "<scope>%d": false, "%d<scope>": false, "<scope><yy>%d": false, "<scope>A%x": false,
	} {
		require.Equal(t, expected, mustParseScheme(t, format, "").DelimitsScope(), format)
	}
}

func TestGetDateConvertsInstantsButNotCalendarDates(t *testing.T) {
	scheme := mustParseScheme(t, "", "day")
	scheme.Zone = time.FixedZone("east", 13*3600)
	require.Equal(t, Date{2027, 3, 10}, scheme.GetDate(sampleTime))
	scheme.HasCalendarDate.Store(true)
	require.Equal(t, Date{2027, 3, 9}, scheme.GetDate(sampleTime))
	require.Equal(t, Date{2027, 3, 10}, scheme.GetDate(scheme.ConvertClock(sampleTime, nil)))
}

func TestEncodings(t *testing.T) {
	key := uuidgen.KeyOf(uuid.MustParse("01890a5d-ac96-774b-bcce-b302099a8057"))
	typeID, err := TypeID("user")
	require.NoError(t, err)
	for expected, encoding := range map[string]Encoding{
		"01890a5d-ac96-774b-bcce-b302099a8057": UUID, "01890a5dac96774bbcceb302099a8057": Hex,
		"01H455VB4PEX5VSKNK084SN02Q": ULID, "user_01h455vb4pex5vsknk084sn02q": typeID,
	} {
		require.Equal(t, expected, encoding.Text(key))
	}
	_, err = TypeID("user_")
	require.ErrorContains(t, err, "prefix=user_")
}

func TestGetTextOfDriverValues(t *testing.T) {
	for _, testCase := range []struct {
		value    reflect.Value
		expected string // empty if the value has no text
	}{
		{reflect.ValueOf(int8(-7)), "-7"},
		{reflect.ValueOf(new(uint64(math.MaxUint64))), "18446744073709551615"},
		{reflect.ValueOf(sql.NullString{String: "a", Valid: true}), "a"},
		{reflect.ValueOf(7.0), "7"},
		{reflect.ValueOf(7.5), ""},
		{reflect.ValueOf(sql.NullString{}), ""},
		{reflect.Value{}, ""},
	} {
		value, err := GetDriverValue(testCase.value)
		require.NoError(t, err)
		text, isValid := GetText(value)
		require.Equal(t, testCase.expected != "", isValid, value)
		if isValid {
			require.Equal(t, testCase.expected, text)
		}
	}
}
