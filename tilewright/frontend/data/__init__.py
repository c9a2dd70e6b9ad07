"""Inputs and calibration data as users keep them: arrays, archives, pictures and folders."""
