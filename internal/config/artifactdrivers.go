package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/workflow"
)

func readArtifactDrivers(r *reading) error {
	if err := tolerantly(r, &r.config.ArtifactDrivers); err != nil {
		return err
	}
	drivers := r.config.ArtifactDrivers
	for i, driver := range drivers {
		if err := checkArtifactDriver(driver, drivers[:i]); err != nil {
			return fmt.Errorf("driver %d, %q: %w", i+1, driver.Name, err)
		}
	}
	return nil
}

func checkArtifactDriver(driver workflow.ArtifactDriver, earlier []workflow.ArtifactDriver) error {
	container := artifactplugin.ContainerPrefix + driver.Name
	switch faults := validation.IsDNS1123Label(container); {
	case driver.Name == "":
		return errors.New("it has no name")
	case len(faults) > 0:
		return fmt.Errorf("its container would be called %q: %s", container, faults[0])
	case driver.Name == workflow.StoreName:
		return errors.New("that name is the built-in store's, which needs no entry")
	case slices.ContainsFunc(earlier, func(other workflow.ArtifactDriver) bool { return other.Name == driver.Name }):
		return errors.New("an earlier driver has that name")
	case strings.TrimSpace(driver.Image) == "":
		return errors.New("it has no image")
	case driver.ConnectionTimeoutSeconds < 0:
		return fmt.Errorf("connectionTimeoutSeconds %w", errNegative)
	}
	return nil
}
