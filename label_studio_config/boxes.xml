<View>
  <RectangleLabels name="label" toName="image" canRotate="false" strokeWidth="2">
    <Label value="RBC" hotkey="1"/>
    <Label value="WBC" hotkey="2"/>
    <Label value="Platelets" hotkey="3"/>
  </RectangleLabels>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
</View>
