package jetstreamtest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

// KeepPlanFile keeps the committed plan file at path current with m's config and
// handlers. If the file is missing or out of date, it is written; but where the
// environment has CI=true the test fails instead. It needs no server.
//
// If the new plan would break a contract of the old one, as by dropping a field, the
// test fails this once and says so. Readers that are known not to need the field are
// no reason to hold back: commit the file. See "jetbind contracts".
//
// A file that is not a plan of a known version fails the test and is left alone.
func KeepPlanFile(t testing.TB, m *jetstream.Module, path string) {
	t.Helper()
	inCI, _ := strconv.ParseBool(os.Getenv("CI"))
	earlier := readIfValid(path)
	wrote, err := keepPlanFile(m, path, !inCI)
	if wrote || err != nil {
		tellBreaks(t, m, path, earlier)
	}
	switch {
	case err != nil:
		t.Errorf("%s: %v", path, err)
	case wrote:
		t.Logf("wrote %s; commit it", path)
	}
}

func keepPlanFile(m *jetstream.Module, path string, mayWrite bool) (wrote bool, err error) {
	plan, err := m.Plan()
	if err != nil {
		return false, err
	}
	var wanted bytes.Buffer
	err = provisioning.WritePlan(&wanted, plan)
	if err != nil {
		return false, err
	}
	found, err := readNormalized(path)
	switch {
	case err != nil, found == wanted.String():
		return false, err
	case !mayWrite:
		return false, fmt.Errorf("%s; run this test outside CI, and commit the file", describeDifference(found, wanted.String()))
	}
	err = os.MkdirAll(filepath.Dir(path), 0o777)
	if err != nil {
		return false, err
	}
	return true, os.WriteFile(path, wanted.Bytes(), 0o666)
}

// readNormalized returns the plan as it would be written today, so that line
// endings and formatting make no difference. A missing or empty file gives "".
func readNormalized(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return "", nil
	}
	plan, err := provisioning.ReadPlan(bytes.NewReader(data))
	if err != nil {
		return "", fmt.Errorf("delete the file to have it written anew: %w", err)
	}
	var text strings.Builder
	err = provisioning.WritePlan(&text, plan)
	return text.String(), err
}

func describeDifference(found, wanted string) string {
	if found == "" {
		return "the plan file is missing"
	}
	had, has := strings.Split(found, "\n"), strings.Split(wanted, "\n")
	line := 0
	for line < min(len(had), len(has))-1 && had[line] == has[line] {
		line++
	}
	return fmt.Sprintf("the plan file is out of date from line %d, which has `%s` and should have `%s`",
		line+1, strings.TrimSpace(had[line]), strings.TrimSpace(has[line]))
}
